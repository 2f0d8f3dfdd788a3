package client

import (
	"context"
	"crypto/sha256"

	"github.com/roostmetal/roost/proto/roost"
)

// Handovers moves running clusters into Roost and out of it. Its calls need the Admin role.
type Handovers struct {
	rpc roost.HandoverServiceClient
}

// Handovers returns the sub-client for import, export and eject.
func (c *Client) Handovers() Handovers { return Handovers{roost.NewHandoverServiceClient(c.conn)} }

// SecretsFile is the path of the secrets bundle in an Export.
const SecretsFile = "secrets.yaml"

// Export is all that talosctl needs to manage a cluster.
type Export struct {
	// Files are by relative path, with forward slashes.
	Files    map[string][]byte
	Warnings []string
}

// Export returns a cluster's secrets, administrator's credentials and machine configs.
func (h Handovers) Export(ctx context.Context, cluster string) (*Export, error) {
	export := &Export{Files: map[string][]byte{}}
	for part, err := range replies(h.rpc.ExportCluster(ctx, &roost.ExportClusterRequest{Cluster: cluster})) {
		switch {
		case err != nil:
			return nil, err
		case part.Warning != "":
			export.Warnings = append(export.Warnings, part.Warning)
		default:
			export.Files[part.Path] = part.Data
		}
	}
	return export, nil
}

// Eject starts to move a cluster to its own endpoint, and returns what that changes. Once its
// phase is MOVED, save an Export and call Release.
func (h Handovers) Eject(ctx context.Context, request *roost.EjectClusterRequest) (*roost.EjectClusterResponse, error) {
	return h.rpc.EjectCluster(ctx, request)
}

// Release makes Roost let go of a cluster and forget its keys. secrets is the saved SecretsFile.
// With force, machines that are offline are given up on.
func (h Handovers) Release(ctx context.Context, cluster string, secrets []byte, force bool) error {
	sum := sha256.Sum256(secrets)
	_, err := h.rpc.ReleaseCluster(ctx, &roost.ReleaseClusterRequest{Cluster: cluster, SecretsSha256: sum[:], Force: force})
	return err
}

// AbortEject moves a cluster that has not been released back to Roost's endpoint.
func (h Handovers) AbortEject(ctx context.Context, cluster string) error {
	_, err := h.rpc.AbortEject(ctx, &roost.HandoverRequest{Cluster: cluster})
	return err
}

// Import declares a running cluster, locked. The caller applies the configs that it returns.
func (h Handovers) Import(ctx context.Context, request *roost.ImportClusterRequest) (*roost.ImportClusterResponse, error) {
	return h.rpc.ImportCluster(ctx, request)
}

// AbortImport lets go of an imported cluster that has not been unlocked yet.
func (h Handovers) AbortImport(ctx context.Context, cluster string, force bool) error {
	_, err := h.rpc.AbortImport(ctx, &roost.AbortImportRequest{Cluster: cluster, Force: force})
	return err
}

// Get returns where a cluster stands on its way in or out.
func (h Handovers) Get(ctx context.Context, cluster string) (*roost.Handover, error) {
	return h.rpc.GetHandover(ctx, &roost.HandoverRequest{Cluster: cluster})
}

// Readmit lets machines that left with an ejected cluster join again.
func (h Handovers) Readmit(ctx context.Context, machineIDs ...string) error {
	_, err := h.rpc.ReadmitMachines(ctx, &roost.ReadmitMachinesRequest{MachineIds: machineIDs})
	return err
}
