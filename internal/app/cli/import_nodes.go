package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

const (
	// directTimeout allows for megabytes of inline manifests on a slow line.
	directTimeout  = time.Minute
	maxDirectCalls = 16
)

// talosFlags say how to reach machines without Roost, as talosctl would.
type talosFlags struct {
	path, context    string
	nodes, endpoints []string
}

func (f *talosFlags) register(cmd *cobra.Command, nodesUsage string) {
	flags := cmd.Flags()
	flags.StringSliceVarP(&f.nodes, "nodes", "n", nil, nodesUsage)
	flags.StringVar(&f.path, "talosconfig", "", "the cluster's own talosconfig (default $TALOSCONFIG, or ~/.talos/config)")
	flags.StringVar(&f.context, "talos-context", "", "its context to use instead of the current one")
	flags.StringSliceVar(&f.endpoints, "talos-endpoints", nil, "endpoints to use instead of the context's; with none, each node is called itself")
}

type talosContext struct {
	Endpoints, Nodes []string
	CA, Crt, Key     config.PEM
}

func (a *app) loadTalosContext(f talosFlags) (*talosContext, *tls.Config, error) {
	path := f.path
	var err error
	if path == "" {
		if path, err = a.talosconfigPath(nil, true); err != nil {
			return nil, nil, err
		}
	}
	data, err := yamlfile.ReadFile(path)
	if err != nil {
		return nil, nil, fmt.Errorf("%w; name the cluster's own talosconfig with --talosconfig", err)
	}
	return parseTalosContext(path, data, f.context)
}

func parseTalosContext(path string, data []byte, name string) (*talosContext, *tls.Config, error) {
	var file struct {
		Context  string
		Contexts map[string]*talosContext
	}
	documents, err := yamlfile.Parse(path, data)
	if err != nil {
		return nil, nil, err
	}
	if len(documents) != 1 || documents[0].Decode(&file) != nil { // the error could quote a key
		return nil, nil, fmt.Errorf("%s is not a talosconfig; name the one that `talosctl gen config` wrote with --talosconfig", path)
	}
	name = cmp.Or(name, file.Context)
	chosen := file.Contexts[name]
	if chosen == nil {
		return nil, nil, fmt.Errorf("%s has no context %q; choose one with --talos-context", path, name)
	}
	pair, err := tls.X509KeyPair(chosen.Crt, chosen.Key)
	roots := x509.NewCertPool()
	if err != nil || !roots.AppendCertsFromPEM(chosen.CA) || !slices.Contains(pair.Leaf.Subject.Organization, "os:admin") {
		return nil, nil, fmt.Errorf("context %q of %s has no ca, crt and key with the role os:admin; choose one that does with --talos-context", name, path)
	}
	return chosen, &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}, nil
}

// directNode is a machine that has been reached and read.
type directNode struct {
	address string
	conn    *talos.Direct
	*talos.Survey
}

type directNodes []*directNode

// surveyNodes reads every node, through the first endpoint that reaches it. Close the result.
func (a *app) surveyNodes(ctx context.Context, f talosFlags) (directNodes, error) {
	chosen, trust, err := a.loadTalosContext(f)
	if err != nil {
		return nil, err
	}
	if len(f.nodes) == 0 {
		f.nodes = chosen.Nodes
	}
	if len(f.endpoints) == 0 {
		f.endpoints = chosen.Endpoints
	}
	if len(f.nodes) == 0 || slices.Contains(f.nodes, "") {
		return nil, errors.New("--nodes is missing or has an empty entry; list the address of every machine of the cluster")
	}
	var nodes directNodes
	for _, address := range f.nodes {
		nodes = append(nodes, &directNode{address: address})
	}
	return nodes, nodes.each(ctx, "read", func(ctx context.Context, _ int, n *directNode) (err error) {
		endpoints := f.endpoints
		if len(endpoints) == 0 {
			endpoints = []string{n.address}
		}
		for _, endpoint := range endpoints {
			if n.conn, err = talos.DialDirect(endpoint, n.address, trust); err != nil {
				continue
			}
			if n.Survey, err = n.conn.Survey(ctx); err == nil {
				break
			}
			n.conn.Close()
		}
		return err
	})
}

func (nodes directNodes) close() {
	for _, n := range nodes {
		if n.conn != nil {
			n.conn.Close()
		}
	}
}

// each does something to every node, and reports all that failed.
func (nodes directNodes) each(ctx context.Context, verb string, do func(context.Context, int, *directNode) error) error {
	var calls errgroup.Group
	calls.SetLimit(maxDirectCalls)
	failures := make([]error, len(nodes))
	for i, n := range nodes {
		calls.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, directTimeout)
			defer cancel()
			if err := do(ctx, i, n); err != nil {
				failures[i] = fmt.Errorf("cannot %s node %s: %w", verb, n.address, err)
			}
			return nil
		})
	}
	return cmp.Or(calls.Wait(), ctx.Err(), errors.Join(failures...))
}
