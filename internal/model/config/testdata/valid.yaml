# Patches that Talos 1.12 accepts, one a document, for the differential test to spoil.
# CERTIFICATE and PRIVATE_KEY stand for PEM that the test makes.
machine:
  network:
    interfaces:
      - interface: eth0
        addresses: [192.0.2.5/24]
        routes: [{network: 0.0.0.0/0, gateway: 192.0.2.1, source: 192.0.2.5}, {gateway: "fd00::1"}]
        vip: {ip: 192.0.2.9}
        vlans: [{vlanId: 7, addresses: [10.7.0.5/24], routes: [{gateway: 10.7.0.1}]}]
      - {deviceSelector: {driver: igb}, cidr: 10.1.0.5/24}
---
machine:
  network:
    interfaces:
      - interface: bond0
        dhcp: true
        bond: {interfaces: [eth0, eth1], mode: 802.3ad, lacpRate: fast, xmitHashPolicy: layer3+4, miimon: 100, updelay: 200, adUserPortKey: 1}
      - {interface: eth1}
---
machine:
  network:
    interfaces:
      - {interface: bond0, bond: {deviceSelectors: [{driver: igb}], mode: active-backup, primary: eth0, arpInterval: 100, arpValidate: all}}
      - {interface: br0, bridge: {interfaces: [eth0], stp: {enabled: true}}}
---
machine:
  network:
    interfaces:
      - interface: wg0
        wireguard:
          privateKey: AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAE=
          peers: [{publicKey: AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAI=, endpoint: "peer.test:51820", allowedIPs: [10.9.0.0/24]}]
---
machine:
  network:
    nameservers: [192.0.2.53]
    kubespan: {enabled: true, mtu: 1420, filters: {endpoints: [0.0.0.0/0, "!10.0.0.0/8"], excludeAdvertisedNetworks: [10.1.0.0/16]}}
cluster:
  discovery: {enabled: true, registries: {service: {endpoint: "https://discovery.test/"}}}
---
machine:
  disks: [{device: /dev/sdb, partitions: [{size: 1GB, mountpoint: /var/a}, {mountpoint: /var/b}]}]
  install: {diskSelector: {size: ">= 1TB", type: ssd}}
  systemDiskEncryption:
    ephemeral: {provider: luks2, keys: [{slot: 0, nodeID: {}}, {slot: 1, static: {passphrase: a}}]}
---
machine:
  nodeLabels: {example.com/rack: r1}
  nodeAnnotations: {example.com/note: any text}
  nodeTaints: {dedicated: "db:NoSchedule"}
  kubelet: {nodeIP: {validSubnets: [10.0.0.0/8]}, extraConfig: {maxPods: 200}}
---
machine:
  logging: {destinations: [{endpoint: "udp://192.0.2.10:514", format: json_lines}]}
  files: [{path: /var/a, op: create, content: a, permissions: 0o644}]
  features:
    kubernetesTalosAPIAccess: {enabled: true, allowedRoles: ["os:reader"]}
    hostDNS: {enabled: true}
    nodeAddressSortAlgorithm: v2
  baseRuntimeSpecOverrides: {process: {rlimits: [{type: RLIMIT_NOFILE, hard: 1024, soft: 1024}]}}
  registries: {mirrors: {docker.io: {endpoints: ["https://mirror.test"]}}, config: {mirror.test: {auth: {username: a}}}}
---
cluster:
  network: {dnsDomain: cluster.test, podSubnets: [10.8.0.0/16], cni: {name: custom, urls: ["https://a.test/cni.yaml"]}}
  externalCloudProvider: {enabled: true, manifests: ["https://a.test/ccm.yaml"]}
  inlineManifests: [{name: a, contents: b}]
---
cluster:
  etcd: {advertisedSubnets: [10.0.0.0/8], listenSubnets: ["!10.0.0.1"]}
  apiServer:
    extraArgs: {profiling: "false"}
    authorizationConfig: [{type: Webhook, name: site, webhook: {timeout: 3s}}]
    resources: {requests: {cpu: 500m}}
  scheduler: {resources: {limits: {memory: 1Gi}}}
---
{kind: SideroLinkConfig, apiUrl: "https://other.test/"}
---
{kind: EventSinkConfig, endpoint: "192.0.2.10:8080"}
---
{kind: KmsgLogConfig, name: site, url: "tcp://192.0.2.10:5044/"}
---
{kind: TrustedRootsConfig, name: site, certificates: CERTIFICATE}
---
{kind: NetworkDefaultActionConfig, ingress: block}
---
kind: NetworkRuleConfig
name: web
portSelector: {ports: [443, 8000-8080], protocol: tcp}
ingress: [{subnet: 10.0.0.0/8, except: 10.1.0.0/16}]
---
{kind: KubeSpanEndpointsConfig, extraAnnouncedEndpoints: ["192.0.2.1:51820"]}
---
{kind: EthernetConfig, name: eth0, features: {tx-checksum-ipv4: true}, wakeOnLan: [magic], rings: {rx: 256}}
---
{kind: PCIDriverRebindConfig, name: "0000:04:00.00", targetDriver: vfio-pci}
---
{kind: HostnameConfig, auto: "off", hostname: a.example.com}
---
kind: LinkConfig
name: eth0
addresses: [{address: 192.0.2.5/24}]
routes: [{gateway: 192.0.2.1}, {destination: 10.0.0.0/8, source: 192.0.2.5, table: "100"}]
---
{kind: LinkAliasConfig, name: net0, selector: {match: 'glob("00:1a:*", mac(link.permanent_addr))'}}
---
{kind: DummyLinkConfig, name: dummy0, hardwareAddr: "02:00:00:00:00:01", addresses: [{address: "fd00::5/64"}]}
---
{kind: VLANConfig, name: eth0.7, vlanID: 7, vlanMode: 802.1q, parent: eth0}
---
{kind: BridgeConfig, name: br0, links: [eth0], stp: {enabled: true}, routes: [{gateway: 192.0.2.1}]}
---
{kind: BondConfig, name: bond0, links: [eth0, eth1], bondMode: 802.3ad, lacpRate: fast, xmitHashPolicy: layer3+4, failOverMac: none}
---
kind: WireguardConfig
name: wg0
privateKey: AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAE=
listenPort: 51820
peers:
  - publicKey: AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAI=
    endpoint: 192.0.2.1:51820
    persistentKeepaliveInterval: 25s
    allowedIPs: [10.9.0.0/24]
---
{kind: DHCPv4Config, name: eth0, clientIdentifier: mac}
---
{kind: DHCPv6Config, name: eth0, clientIdentifier: duid, duidRaw: "00:01:00:01"}
---
{kind: Layer2VIPConfig, name: 192.0.2.9, link: eth0}
---
{kind: HCloudVIPConfig, name: 192.0.2.9, link: eth0, apiToken: a}
---
{kind: StaticHostConfig, name: 192.0.2.7, hostnames: [a.test]}
---
{kind: ResolverConfig, nameservers: [{address: 192.0.2.53}], searchDomains: {domains: [a.test]}}
---
{kind: TimeSyncConfig, bootTimeout: 1m, ntp: {servers: [time.test]}}
---
kind: VolumeConfig
name: EPHEMERAL
provisioning: {diskSelector: {match: system_disk}, minSize: 2GB, maxSize: 40GB}
encryption: {provider: luks2, keys: [{slot: 0, tpm: {options: {pcrs: [7]}}, lockToState: true}]}
---
{kind: VolumeConfig, name: STATE, encryption: {provider: luks2, keys: [{slot: 0, nodeID: {}}, {slot: 1, kms: {endpoint: a}}]}}
---
kind: UserVolumeConfig
name: data
provisioning: {diskSelector: {match: 'disk.transport == "nvme"'}, minSize: 1GB, maxSize: 50%}
filesystem: {type: xfs, projectQuotaSupport: true}
---
{kind: UserVolumeConfig, name: whole, volumeType: disk, provisioning: {diskSelector: {match: "!system_disk"}}, filesystem: {type: ext4}}
---
{kind: UserVolumeConfig, name: folder, volumeType: directory}
---
{kind: RawVolumeConfig, name: raw, provisioning: {diskSelector: {match: disk.size > 1u * TB}, maxSize: 1TiB}}
---
kind: SwapVolumeConfig
name: swap
provisioning: {diskSelector: {match: system_disk}, minSize: 4GiB}
encryption: {provider: luks2, keys: [{nodeID: {}}]}
---
{kind: ZswapConfig, maxPoolPercent: 20}
---
{kind: ExistingVolumeConfig, name: old, discovery: {volumeSelector: {match: volume.partition_label == "old"}}}
---
{kind: ExtensionServiceConfig, name: nut, configFiles: [{content: a, mountPath: /etc/a}], environment: [A=b]}
---
{kind: WatchdogTimerConfig, device: /dev/watchdog0, timeout: 2m}
---
kind: OOMConfig
triggerExpression: memory_full_avg10 > 12.0 && time_since_trigger > duration("500ms")
cgroupRankingExpression: double(memory_current.orValue(0u))
sampleInterval: 100ms
---
{kind: RegistryMirrorConfig, name: docker.io, endpoints: [{url: "https://mirror.test/v2/a", overridePath: true}]}
---
{kind: RegistryAuthConfig, name: mirror.test, username: a, password: b}
---
{kind: RegistryTLSConfig, name: mirror.test, ca: CERTIFICATE, clientIdentity: {cert: CERTIFICATE, key: PRIVATE_KEY}}
