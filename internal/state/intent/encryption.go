package intent

import (
	"fmt"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/state/store"
)

// Encryption reaches a config as its first patch, so that others can add keys in further slots.
var (
	kmsKey = fmt.Sprintf("kms: {endpoint: %q}", joinargs.DiskKeyEndpoint)

	encryptionPatches = map[fleet.StateKey]fleet.Patch{
		fleet.StateKeyKMS:  encryptionPatch(kmsKey),
		fleet.StateKeyTPM:  encryptionPatch("tpm: {checkSecurebootStatusOnEnroll: true}"),
		fleet.StateKeyUUID: encryptionPatch("nodeID: {}"),
		fleet.StateKeyNone: encryptionPatch(""),
	}
)

func encryptionPatch(stateKey string) fleet.Patch {
	const volume = "{provider: luks2, keys: [{slot: 0, %s}]}"
	volumes := fmt.Sprintf("ephemeral: "+volume, kmsKey)
	if stateKey != "" {
		volumes = fmt.Sprintf("state: "+volume+", %s", stateKey, volumes)
	}
	return newPatch("features.diskEncryption", "machine: {systemDiskEncryption: {"+volumes+"}}")
}

func encryptsDisks(cluster *resource.Resource) bool {
	return resource.Clusters.Spec(cluster).GetFeatures().GetDiskEncryption()
}

func loadEncryption(r store.Reader, in *fleet.Intent) {
	for id, node := range in.Nodes {
		if m := store.Machines.Get(r, id); m != nil {
			node.TPM = m.TPM
		}
	}
	if in.DiskEncryption = encryptsDisks(clusters.Get(r, in.Name)); !in.DiskEncryption {
		return
	}
	for _, set := range in.Sets {
		own, key := ownStateKeys(set.Patches), fleet.StateKeyKMS
		if set.NeedsStateKey = !own.Adds; own.TakesFirst {
			key = fleet.StateKeyNone
		}
		set.Patches = slices.Concat([]fleet.Patch{encryptionPatches[key]}, set.Patches)
	}
	byUUID := 0
	for _, node := range in.Nodes {
		if node.StateKey = stateKeyOf(r, in.Name, node); node.StateKey == fleet.StateKeyUUID {
			byUUID++
		}
		node.Patches = slices.Concat([]fleet.Patch{encryptionPatches[node.StateKey]}, node.Patches)
	}
	if byUUID > 0 {
		in.Unsupported = append(in.Unsupported, fmt.Sprintf("features.diskEncryption: on %d machines only the UUID protects STATE, which holds the cluster's keys; "+
			"replace them one by one with machines that boot Secure Boot media and have a TPM 2.0, or that joined a Roost with a public certificate; "+
			"a patch with a key in slot 0 of STATE takes the place of Roost's, and ends this warning", byUUID))
	}
}

// stateKeyOf returns the key that Roost puts in slot 0 of a machine's STATE.
func stateKeyOf(r store.Reader, cluster string, node *fleet.NodeIntent) fleet.StateKey {
	identity, member := store.Machines.Get(r, node.Machine), store.Members.Get(r, node.Machine)
	switch {
	case ownStateKeys(node.Patches).TakesFirst:
		return fleet.StateKeyNone
	case member != nil && member.Cluster == cluster && member.StateKey != "":
		return member.StateKey
	case identity == nil:
		return fleet.StateKeyKMS // nothing is rendered for it until it has joined
	}
	best := identity.BestStateKey(store.Hardware.Get(r, node.Machine))
	if best == fleet.StateKeyNone && allowsUUIDKeys(r, cluster) {
		return fleet.StateKeyUUID
	}
	return best
}

func allowsUUIDKeys(r store.Reader, name string) bool {
	cluster := store.Clusters.Get(r, name)
	return cluster != nil && cluster.UUIDKeys
}

// stateKeysByRevision saves parsing each patch for every plan. New fails only for a size below 1.
var stateKeysByRevision, _ = lru.New[string, config.StateKeys](1 << 16)

// ownStateKeys says what a list of patches does about the keys of STATE.
func ownStateKeys(list []fleet.Patch) (all config.StateKeys) {
	for _, patch := range list {
		one, known := stateKeysByRevision.Get(patch.Revision)
		if !known {
			if parsed, err := config.ParsePatch(patch.ID, []byte(patch.Data)); err == nil { // rendering reports it
				one = parsed.StateKeys()
			}
			stateKeysByRevision.Add(patch.Revision, one)
		}
		all.Adds, all.TakesFirst, all.Deletes = all.Adds || one.Adds, all.TakesFirst || one.TakesFirst, all.Deletes || one.Deletes
	}
	// Patches that delete Roost's key themselves need it to be there.
	all.TakesFirst = all.TakesFirst && !all.Deletes
	return all
}

// KeyedMembers returns the members of a cluster whose config names
// Roost's KMS, by the feature or by a patch.
func KeyedMembers(r store.Reader, cluster string) (ids []string) {
	in := Load(r, cluster)
	if in == nil {
		return nil
	}
	namesKMS := func(patch fleet.Patch) bool {
		return strings.Contains(patch.Data, strings.TrimPrefix(joinargs.DiskKeyEndpoint, "grpc://"))
	}
	for _, member := range store.Members.By(r, cluster) {
		if node := in.Nodes[member.Machine]; member.Touched && node != nil && slices.ContainsFunc(node.Patches, namesKMS) {
			ids = append(ids, member.Machine)
		}
	}
	return ids
}

// checkStateKeysToCome judges the machines that a new cluster's classes would take, and warns of
// those that nobody knows yet. The machines that are in a set are judged with their configs.
func (e *Edit) checkStateKeysToCome(in *fleet.Intent) {
	if !in.DiskEncryption || e.editor.Allocate == nil || started(e.tx, in.Name) || allowsUUIDKeys(e.tx, in.Name) {
		return
	}
	vacant := vacancies(in)
	taken := e.editor.Allocate(e.tx, vacant)
	for _, set := range vacant {
		written := e.writes(resource.MachineSets.Ref(set.ID)) || e.writes(resource.Clusters.Ref(in.Name))
		if !set.NeedsStateKey || !written {
			continue
		}
		keyless := slices.DeleteFunc(slices.Clone(taken[set.ID]), func(id string) bool {
			return store.Machines.Get(e.tx, id).BestStateKey(store.Hardware.Get(e.tx, id)) != fleet.StateKeyNone
		})
		moreToCome := set.Unlimited || len(taken[set.ID]) < set.Size
		switch stored := sets.Get(e.tx, set.ID); {
		case len(keyless) > 0:
			why, _ := store.Hardware.Get(e.tx, keyless[0]).WhyNoTPMKey(store.Machines.Get(e.tx, keyless[0]).TPM)
			e.refuse(stored, fmt.Sprintf("features.diskEncryption has no key for STATE, which holds the cluster's keys, on %d of the machines that class %q would give it: "+
				"%s cannot reach Roost until STATE is open, and cannot use a TPM, as %s", len(keyless), set.Class, keyless[0], why),
				fmt.Sprintf("have the class match only the label %s; or %s", resource.LabelStateKey, config.WaysToAStateKey))
		case e.editor.PrivateCA && moreToCome:
			e.warn(stored, "features.diskEncryption: a machine that its class is yet to bring will wait if it has no key for STATE", config.WaysToAStateKey)
		}
	}
}

func (e *Edit) writes(ref resource.Ref) bool {
	return slices.ContainsFunc(e.Changes, func(c Change) bool { return c.After != nil && c.After.Ref() == ref })
}

// placedBySet counts the machines that each set is to keep.
func placedBySet(in *fleet.Intent) map[string]int {
	placed := map[string]int{}
	for _, node := range in.Nodes {
		if !node.Deleting {
			placed[node.Set]++
		}
	}
	return placed
}

// vacancies returns the sets that a class fills, each cut down to the places that are still empty.
func vacancies(in *fleet.Intent) (vacant []*fleet.Set) {
	placed := placedBySet(in)
	for _, set := range in.Sets {
		if rest := *set; set.Class != "" && !set.Deleting {
			rest.Size -= placed[set.ID]
			vacant = append(vacant, &rest)
		}
	}
	return vacant
}

// checkEncryption keeps the feature as it is while a machine may have volumes that Roost has not
// seen. Once it has seen them all, the configs are judged by those, however they are spelt.
func (e *Edit) checkEncryption(before, r *resource.Resource) {
	if before == nil || encryptsDisks(before) == encryptsDisks(r) {
		return
	}
	unseen := func(member *fleet.Member) bool {
		hardware := store.Hardware.Get(e.tx, member.Machine)
		volumesKnown := hardware != nil && len(hardware.Volumes) > 0
		return member.Touched && !volumesKnown
	}
	if importing(e.tx, r.ID) || slices.ContainsFunc(store.Members.By(e.tx, r.ID), unseen) {
		e.refuse(r, "features.diskEncryption cannot change once machines are installed: Talos encrypts only an empty partition",
			"leave it as it was, or restore a snapshot into a new cluster")
	}
}
