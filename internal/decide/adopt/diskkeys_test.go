package adopt_test

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/adopt"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/roost"
)

// pastTheKeys is the refusal that comes next for a request with no members of etcd.
const pastTheKeys = "no node reports the members of a healthy etcd"

func importOf(config string) *roost.ImportClusterRequest {
	return &roost.ImportClusterRequest{Force: true, Nodes: []*roost.ImportClusterRequest_Node{{
		Address: "10.0.0.2", Uuid: "5c1f9a52-7d3e-4b86-a0c4-e29b61f7d830", TalosVersion: "1.12.6", SystemDisk: "/dev/sda", Config: []byte(config),
	}}}
}

func refusal(request *roost.ImportClusterRequest) error {
	_, err := adopt.Plan(request, fleet.Origin{})
	return err
}

func inV1alpha1(volume string) string {
	return "machine: {type: worker, systemDiskEncryption: {" + volume + ": {keys: [%s]}}}"
}

func inDocument(kind, name string) string {
	return "machine: {type: worker}\n---\n{apiVersion: v1alpha1, kind: " + kind + ", name: " + name + ", encryption: {provider: luks2, keys: [%s]}}"
}

func kmsKey(endpoint string) string { return fmt.Sprintf("{slot: 0, kms: {endpoint: %q}}", endpoint) }

func TestEveryVolumeWithOnlyAKMSKeyIsRefused(t *testing.T) {
	endpoints := []string{
		"https://acme.omni.siderolabs.io", "https://ACME.omni.example:443/", "omni.example:4050", "grpc://192.0.2.1:4050",
		"grpc://[fdae:41e4:649b:9303::1]:4050", "[FDAE:41E4:649B:9303:0:0:0:1]:4050",
	}
	for volume, config := range map[string]string{
		"STATE": inV1alpha1("state"), "EPHEMERAL": inDocument("VolumeConfig", "EPHEMERAL"), "IMAGECACHE": inDocument("VolumeConfig", "IMAGECACHE"),
		"u-data": inDocument("UserVolumeConfig", "data"), "r-osd": inDocument("RawVolumeConfig", "osd"), "s-swap": inDocument("SwapVolumeConfig", "swap"),
	} {
		for _, endpoint := range endpoints {
			err := refusal(importOf(fmt.Sprintf(config, kmsKey(endpoint))))
			require.ErrorContains(t, err, "node 10.0.0.2: "+volume+" could not be opened again", endpoint)
			require.ErrorContains(t, err, "add a tpm, nodeID or static key")
		}
	}
}

func TestWaysPastAKMSKey(t *testing.T) {
	const own, onLink, second = "https://kms.example", "grpc://[fdae:41e4:649b:9303::1]:4050", ", {slot: 1, nodeID: {}}"
	for name, tt := range map[string]struct {
		keys, surviving, talos string
		opened                 []string
		syncFailed             bool
		want                   string
	}{
		"its KMS survives":            {keys: kmsKey(own), surviving: "KMS.example.:443", want: pastTheKeys},
		"another KMS survives":        {keys: kmsKey(own), surviving: "https://kms.example:4050", want: "--surviving-kms kms.example:443"},
		"the link does not survive":   {keys: kmsKey(onLink), surviving: onLink, want: "from its present SideroLink"},
		"a second key":                {keys: kmsKey(own) + second, opened: []string{"kms", "nodeID"}, want: pastTheKeys},
		"a second key, and no reboot": {keys: kmsKey(own) + second, opened: []string{"kms"}, want: "its nodeID key is not known to be enrolled"},
		"a second key that failed":    {keys: kmsKey(own) + second, opened: []string{"kms", "nodeID"}, syncFailed: true, want: "not known to be enrolled"},
		"the KMS key was taken out":   {keys: second[2:], opened: []string{"kms"}, want: "its config no longer names"},
		"Talos 1.10":                  {keys: kmsKey(own), talos: "1.10.9", want: "reboot the machine twice"},
		"Talos 1.9":                   {keys: kmsKey(own) + second, talos: "1.9.6", want: "upgrade to 1.10 first"},
		"no KMS on Talos 1.9":         {keys: second[2:], talos: "1.9.6", want: pastTheKeys},
	} {
		request := importOf(fmt.Sprintf(inV1alpha1("state"), tt.keys))
		request.SurvivingKms, request.Nodes[0].TalosVersion = []string{tt.surviving}, cmp.Or(tt.talos, "1.12.6")
		request.Nodes[0].Volumes = []*roost.ImportClusterRequest_Volume{{Id: "STATE", KeyKinds: tt.opened, SyncFailed: tt.syncFailed}}
		require.ErrorContains(t, refusal(request), tt.want, name)
	}
}
