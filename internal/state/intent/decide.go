package intent

import (
	"fmt"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/store"
)

// The relay's ports on the link, one for each cluster.
const (
	firstPort = 10000
	lastPort  = 35000
)

// decide makes the decisions that come with a cluster, in the transaction that creates it, so
// that no cluster ever exists without its secrets.
func (e *Edit) decide(name string) error {
	cluster := clusters.Get(e.tx, name)
	if cluster == nil {
		return nil
	}
	stored := store.Clusters.Get(e.tx, name)
	var next fleet.Cluster
	if stored != nil {
		next = *stored
	} else if err := e.initCluster(&next, name); err != nil {
		return err
	}
	next.Generation++
	e.inheritSecrets(&next)
	// Until a machine has been given a config, a mistaken version can be corrected freely.
	if !started(e.tx, name) {
		spec := resource.Clusters.Spec(cluster)
		talos, kubernetes := version.MustParse(spec.TalosVersion), version.MustParse(spec.KubernetesVersion)
		next.InitialTalos, next.Contract = talos, version.ContractFor(talos)
		next.Kubernetes, next.SettledKubernetes = fleet.AllComponents(kubernetes), kubernetes
	}
	if e.piecemeal {
		next.QuietUntil = e.now.Add(e.editor.QuietTime)
	}
	store.Clusters.Put(e.tx, name, &next)
	return nil
}

func (e *Edit) initCluster(cluster *fleet.Cluster, name string) error {
	secrets, err := config.NewSecrets(e.now)
	if err != nil {
		return fmt.Errorf("make the secrets of cluster %q: %w", name, err)
	}
	port := uint16(firstPort)
	for store.Clusters.First(e.tx, store.Port(port)) != nil {
		if port++; port > lastPort {
			return Problems{{Resource: resource.Clusters.Ref(name), Message: fmt.Sprintf("Roost holds at most %d clusters", lastPort-firstPort+1)}}
		}
	}
	*cluster = fleet.Cluster{Name: name, UUID: uuid.NewString(), Secrets: secrets, Port: port, Renderer: config.CurrentRenderer}
	return nil
}
