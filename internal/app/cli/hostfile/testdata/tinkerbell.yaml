apiVersion: tinkerbell.org/v1alpha1
kind: Hardware
metadata:
  name: node-01
spec:
  bmcRef:
    apiGroup: bmc.tinkerbell.org
    kind: Machine
    name: node-01-bmc
  disks:
    - device: /dev/sda
  interfaces:
    - dhcp:
        mac: 3c:ec:ef:10:20:01
        arch: aarch64
        uefi: true
        hostname: node-01
      netboot:
        allowPXE: true
---
apiVersion: bmc.tinkerbell.org/v1alpha1
kind: Machine
metadata:
  name: node-01-bmc
spec:
  connection:
    host: 10.0.0.11
    port: 623
    authSecretRef:
      name: node-01-auth
      namespace: tink
---
apiVersion: v1
kind: Secret
metadata:
  name: node-01-auth
  namespace: tink
stringData:
  username: admin
  password: s3cret
