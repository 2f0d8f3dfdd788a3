// Package support collects what someone needs in order to help with a cluster.
//
// Only listed things go in, and all of them with their tokens and passwords masked, whoever asks.
// What cannot be had is named and left out, since a bundle is wanted when things are broken.
package support

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/util/buildinfo"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/proto/talos/machine"
)

// GapsFile lists what is missing from a bundle.
const GapsFile = "missing.txt"

const (
	partTimeout = 30 * time.Second
	logLines    = 2000
	maxLogBytes = 4 << 20
)

// Patches and manifests are left out: people keep secrets of their own in them.
var (
	typesByName = []string{
		resource.Clusters.Type, resource.ClusterStatuses.Type, resource.ClusterReports.Type,
		resource.TalosUpgradeStatuses.Type, resource.KubernetesUpgradeStatuses.Type,
	}
	typesByLabel = []string{
		resource.MachineSets.Type, resource.MachineSetNodes.Type, resource.MachineSetStatuses.Type, resource.ControlPlaneStatuses.Type,
		resource.ClusterMachineStatuses.Type, resource.MachineStatuses.Type, resource.ExtensionsConfigurations.Type,
	}
)

type bundle struct {
	ctx     context.Context
	client  *client.Client
	cluster string

	mu      sync.Mutex
	archive *zip.Writer
	gaps    []string
	err     error
}

// File is something of the caller's for the bundle. It is masked like the rest.
type File struct{ Name, Text string }

// Write writes a zip file, and returns what is missing from it.
func Write(ctx context.Context, w io.Writer, c *client.Client, cluster string, more ...File) (gaps []string, err error) {
	b, selector := &bundle{ctx: ctx, client: c, cluster: cluster, archive: zip.NewWriter(w)}, resource.LabelCluster+"="+cluster
	nodes, err := c.Resources().List(ctx, client.Query{Type: resource.MachineSetNodes.Type, Selector: selector})
	if err != nil {
		return nil, err
	}
	b.store("client-version.txt", []byte(buildinfo.Version()+"\n"), nil)
	for _, file := range more {
		b.store(file.Name, []byte(file.Text), nil)
	}
	b.addResources(client.Query{Type: resource.SysVersions.Type})
	for _, fullType := range typesByName {
		b.addResources(client.Query{Type: fullType, ID: cluster})
	}
	for _, fullType := range typesByLabel {
		b.addResources(client.Query{Type: fullType, Selector: selector})
	}
	b.addExplanation("explain.json", c.Management().ExplainCluster, cluster)
	var machines errgroup.Group
	machines.SetLimit(16)
	for _, node := range nodes {
		machines.Go(func() error { b.addMachine(node); return ctx.Err() })
	}
	if err := machines.Wait(); err != nil {
		return nil, err
	}
	if slices.Sort(b.gaps); len(b.gaps) > 0 {
		b.store(GapsFile, []byte(strings.Join(b.gaps, "\n")+"\n"), nil)
	}
	return b.gaps, errors.Join(ctx.Err(), b.err, b.archive.Close())
}

// add reports whether the part could be had.
func (b *bundle) add(name string, collect func(context.Context) ([]byte, error)) bool {
	ctx, cancel := context.WithTimeout(b.ctx, partTimeout)
	defer cancel()
	content, err := collect(ctx)
	b.store(name, content, err)
	return err == nil
}

func (b *bundle) store(name string, content []byte, failure error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if failure != nil {
		b.gaps = append(b.gaps, name+": "+failure.Error())
	}
	if len(content) == 0 || b.err != nil {
		return
	}
	var file io.Writer
	if file, b.err = b.archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Now()}); b.err == nil {
		_, b.err = file.Write(redact.Text(redact.Everything, content))
	}
}

func (b *bundle) addResources(query client.Query) {
	b.add("resources/"+query.Type+".yaml", func(ctx context.Context) ([]byte, error) {
		items, err := b.client.Resources().List(ctx, query)
		if err != nil || len(items) == 0 {
			return nil, err
		}
		return resource.Print(items...)
	})
}

func (b *bundle) addExplanation(name string, explain func(context.Context, string) (*client.Explanation, error), subject string) {
	b.add(name, func(ctx context.Context) ([]byte, error) {
		var text strings.Builder
		explanation, err := explain(ctx, subject)
		if err == nil {
			err = output.ExplanationJSON(&text, explanation)
		}
		return []byte(text.String()), err
	})
}

func (b *bundle) addMachine(node *resource.Resource) {
	dir, roost := "machines/"+url.PathEscape(node.ID)+"/", b.client.Management()
	b.addExplanation(dir+"explain.json", roost.ExplainMachine, node.ID)
	b.add(dir+"config.yaml", func(ctx context.Context) ([]byte, error) { return roost.MachineConfig(ctx, node.ID, false) })
	b.add(dir+"kernel.log", func(ctx context.Context) (log []byte, err error) {
		for line, err := range roost.MachineLogs(ctx, node.ID, -1, false) {
			if err != nil {
				return log, err
			}
			log = append(append(log, strings.TrimSuffix(string(line), "\n")...), '\n')
		}
		return log, nil
	})

	talos := b.client.Talos().Cluster(b.cluster).Node(node.ID).Machine()
	var services *machine.ServiceListResponse
	if !b.add(dir+"services.yaml", func(ctx context.Context) (_ []byte, err error) {
		services, err = talos.ServiceList(ctx, &emptypb.Empty{})
		return printed(services, err)
	}) {
		return // the rest would fail the same way
	}
	if node.Labels.Has(resource.LabelControlPlane) {
		b.add(dir+"etcd-status.yaml", func(ctx context.Context) ([]byte, error) { return printed(talos.EtcdStatus(ctx, &emptypb.Empty{})) })
		b.add(dir+"etcd-members.yaml", func(ctx context.Context) ([]byte, error) {
			return printed(talos.EtcdMemberList(ctx, &machine.EtcdMemberListRequest{QueryLocal: true}))
		})
	}
	for _, list := range services.Messages {
		for _, service := range list.Services[:min(len(list.Services), 64)] {
			// A machine names its services, so a name must not lead out of the folder.
			b.add(dir+"logs/"+url.PathEscape(service.Id)+".log", func(ctx context.Context) ([]byte, error) { return serviceLog(ctx, talos, service.Id) })
		}
	}
}

func printed(reply proto.Message, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	text, err := resource.SpecYAML(reply)
	return []byte(text), err
}

func serviceLog(ctx context.Context, talos machine.MachineServiceClient, service string) (log []byte, err error) {
	stream, err := talos.Logs(ctx, &machine.LogsRequest{Namespace: "system", Id: service, TailLines: logLines})
	for err == nil {
		if len(log) > maxLogBytes {
			return log, fmt.Errorf("cut after %d MiB", maxLogBytes>>20)
		}
		chunk, failure := stream.Recv()
		log, err = append(log, chunk.GetBytes()...), failure
	}
	if errors.Is(err, io.EOF) {
		return log, nil
	}
	return log, err
}
