package hostfile

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/roost"
)

func sample(tb testing.TB, name string) string {
	data, err := os.ReadFile("testdata/" + name)
	require.NoError(tb, err)
	return string(data)
}

func read(text string) ([]Host, string, error) {
	hosts, warnings, err := Read([]File{{"f", []byte(text)}}, func(name string) string { return map[string]string{"SET": "s3cret"}[name] })
	return hosts, warnings.Error(), err
}

func requireSpec(t *testing.T, want *roost.HostSpec, got Host) {
	t.Helper()
	require.True(t, proto.Equal(want, got.Spec), "%v", got.Spec)
}

func TestEveryWayToSaveASheetGivesTheSameHosts(t *testing.T) {
	csv := sample(t, "hosts.csv")
	separated := func(by string) string {
		return strings.NewReplacer("s3cret,", "s3cret,", "S64FNE0R1; S64FNE0R2", "\"S64FNE0R1\nS64FNE0R2\"", ",", by).Replace(csv)
	}
	for name, text := range map[string]string{
		"own form": sample(t, "hosts.yaml"), "commas": csv, "tabs": separated("\t"),
		"Excel in Europe":      "\ufeffsep=;\r\n" + strings.ReplaceAll(separated(";"), "\n", "\r\n"),
		"a title, empty rows":  "Rack 1,,\n,,\n" + csv + ",,,\n\n",
		"spaces before quotes": separated(", "),
	} {
		t.Run(name, func(t *testing.T) {
			hosts, warnings, err := read(text)
			require.NoError(t, err)
			require.Empty(t, warnings)
			require.Len(t, hosts, 2)
			requireSpec(t, &roost.HostSpec{
				Site: "berlin", BootMac: "3c:ec:ef:10:20:01", InstallDisk: "type=nvme", ProtectedDisks: []string{"S64FNE0R1", "S64FNE0R2"},
				Bmc: &roost.HostSpec_BMC{Address: "redfish://10.0.0.11/redfish/v1/Systems/1", Username: "admin", Password: `s3cret, "quoted"`, Insecure: true},
			}, hosts[0])
			requireSpec(t, &roost.HostSpec{
				BootMac: "3c:ec:ef:10:20:02", KeepOn: true, Bmc: &roost.HostSpec_BMC{Address: "ipmi://10.0.0.12", Username: "ADMIN", Password: "007"},
			}, hosts[1])
			require.Equal(t, resource.Labels{"rack": "r1"}, hosts[1].Labels)
		})
	}
}

func TestMetal3(t *testing.T) {
	text := sample(t, "metal3.yaml")
	hosts, warnings, err := read(text)
	require.NoError(t, err)
	requireSpec(t, &roost.HostSpec{
		BootMac: "3c:ec:ef:10:20:01", Arch: "amd64", InstallDisk: "wwid=naa.5000c500a1b2c3d4,size>=200GiB,type!=hdd",
		Bmc: &roost.HostSpec_BMC{Address: "redfish-virtualmedia://10.0.0.11/redfish/v1/Systems/1", Username: "admin", Password: "s3cret", Insecure: true},
	}, hosts[0])
	require.Regexp(t, `^f:9: BareMetalHost spec.online is not carried over.*\nf:17: .*deviceName is not.*\nf:21: .*spec.raid is not carried over$`, warnings)

	hosts, warnings, err = read(strings.Replace(text, "online: true", "externallyProvisioned: true", 1))
	require.NoError(t, err)
	require.True(t, resource.Hosts.Spec(hosts[0].Resource).Paused, "a host in use is not installed over")
	require.Contains(t, warnings, "imported as paused")
}

func TestTinkerbell(t *testing.T) {
	text := sample(t, "tinkerbell.yaml")
	hosts, warnings, err := read(text)
	require.NoError(t, err)
	requireSpec(t, &roost.HostSpec{
		BootMac: "3c:ec:ef:10:20:01", Arch: "arm64", Bmc: &roost.HostSpec_BMC{Address: "ipmi://10.0.0.11:623", Username: "admin", Password: "s3cret"},
	}, hosts[0])
	require.Regexp(t, `^f:10: Hardware spec.disks is not.*\nf:17: .*dhcp.hostname is not.*\nf:26: the BMC is taken to speak ipmi.*$`, warnings)

	hosts, _, err = read(strings.Replace(text, "port: 623", "providerOptions: {redfish: {port: 8443}}", 1))
	require.NoError(t, err)
	require.Equal(t, "redfish://10.0.0.11:8443", resource.Hosts.Spec(hosts[0].Resource).Bmc.Address)
}

func TestMistakesAreNamedWithoutThePassword(t *testing.T) {
	const header = "name,bmc,password,mac\n"
	for text, want := range map[string]string{
		"":                                        "f: found neither",
		"PK\x03\x04":                              "save the sheet as CSV",
		header:                                    "found no hosts",
		header + "a,10.0.0.1,s3cret,3.00E+11":     "f:2: the boot MAC",
		header + "a,10.0.0.1,s3cret,x,y":          "f:2: the row has more cells",
		header + "a,10.0.0.1,\"s3cret\nb,c":       "f:2: extraneous or missing",
		header + "a,10.0.0.1\na,10.0.0.2":         `f:3: host "a" is also at f:2`,
		header + ",10.0.0.1":                      "f:2: a host has no name",
		header + "a,ipmi://root:s3cret@10.0.0.1":  "holds a user name or password",
		"name,mac,paused\na,,maybe":               "write yes or no",
		"kind: host\nname: a":                     `f:1: "host" is not a kind of host`,
		"kind:\nmetadata: {name: a}":              "f:1: the document has no kind",
		"name,bmc,ipmi\n":                         "mean the same",
		"name,bmc,wipe on relase\n":               `did you mean "wipeonrelease"`,
		"name,bmc,protectd disks\n":               `did you mean "protecteddisks"`,
		"kind: Host\nname: a\nprotectedDisk: [x]": "f:3:",
		"kind: Host\nname: a\nbmc: {address: h, passwordEnv: UNSET}":           "is not set",
		strings.Split(sample(t, "metal3.yaml"), "---")[0]:                      `f:14: BareMetalHost "worker-01" needs the Secret "worker-01-bmc"`,
		strings.Replace(sample(t, "metal3.yaml"), "czNjcmV0Cg==", "s3cret", 1): "no password in base64",
	} {
		_, _, err := read(text)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "s3cret")
	}
}

func FuzzRead(f *testing.F) {
	for _, name := range []string{"hosts.csv", "hosts.yaml", "metal3.yaml", "tinkerbell.yaml"} {
		f.Add(sample(f, name))
	}
	f.Fuzz(func(t *testing.T, text string) {
		hosts, _, err := read(text)
		require.True(t, err != nil || len(hosts) > 0, "a file gives hosts or a reason")
	})
}
