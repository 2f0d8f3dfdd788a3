package store

import (
	"slices"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/manifest"
	"github.com/roostmetal/roost/internal/model/policy"
)

// This file has the steps that make format 2 out of format 1, in the order in which they run.

// schematicsOfFormat1 has a recipe's IDs in one string, separated by spaces.
var schematicsOfFormat1 = jsonTable[string]("schematics", nil)

func listSchematicIDs(tx *Tx) {
	for _, key := range schematicsOfFormat1.IDs(tx) {
		Schematics.Put(tx, key, new(strings.Fields(*schematicsOfFormat1.Get(tx, key))))
		schematicsOfFormat1.Delete(tx, key)
	}
}

// recordGrantedNames takes every name in the policy as held. Format 1 cannot tell a name whose
// holder was deleted from one that waits for its first, so neither passes its grants on unasked.
func recordGrantedNames(tx *Tx) {
	spec := resource.AccessPolicies.Spec(Resources(resource.AccessPolicies.Type).Get(tx, resource.AccessPolicyID))
	names := fleet.GrantedNames{}
	for name := range policy.NamesOf(spec) {
		names[name] = fleet.NameHeld
	}
	if len(names) > 0 {
		GrantedNames.Put(tx, GrantedNamesID, &names)
	}
}

// separateAccountTwins keeps service accounts whose names differ only in case from sharing grants.
func separateAccountTwins(tx *Tx) {
	spellings := map[string]int{}
	for _, account := range ServiceAccounts.All(tx) {
		spellings[strings.ToLower(account.Name)]++
	}
	for _, account := range ServiceAccounts.All(tx) {
		if spellings[strings.ToLower(account.Name)] > 1 {
			ServiceAccounts.Edit(tx, account.Name, func(twin *fleet.ServiceAccount) { twin.ExactCase = true })
		}
	}
}

// giveHomeTokens prepares for installers without a join token. Members keep what they have, and the
// join tokens that their installers hold count as exposed.
func giveHomeTokens(tx *Tx) {
	installation := Installations.Get(tx, InstallationID)
	if installation == nil {
		return
	}
	homeToken := installation.HomeToken()
	for _, machine := range Machines.All(tx) {
		Machines.Edit(tx, machine.ID, func(next *fleet.Machine) { next.Origin.HomeToken = homeToken })

		member := Members.Get(tx, machine.ID)
		if member == nil || !member.Touched {
			continue
		}
		Members.Edit(tx, machine.ID, func(next *fleet.Member) { next.HoldsJoinToken = true })

		token := machine.JoinToken
		bootsImportedImage := member.Imported != nil && member.Imported.Schematic == member.Installer
		admitsOthers := Resources(resource.JoinTokens.Type).Get(tx, token) != nil
		if admitsOthers && !bootsImportedImage && ExposedTokens.Get(tx, token) == nil {
			ExposedTokens.Put(tx, token, new(machine.ID))
		}
	}
}

// pinStateKeys keeps the configs of encrypted clusters as they are. Format 1 stored no choice: a
// machine that needs a config document to reach Roost always got the key from its UUID.
func pinStateKeys(tx *Tx) {
	for _, cluster := range Clusters.All(tx) {
		declared := Resources(resource.Clusters.Type).Get(tx, cluster.Name)
		if !resource.Clusters.Spec(declared).GetFeatures().GetDiskEncryption() {
			continue
		}
		Clusters.Edit(tx, cluster.Name, func(next *fleet.Cluster) { next.UUIDKeys = true })
		for _, member := range Members.By(tx, cluster.Name) {
			identity := Machines.Get(tx, member.Machine)
			if !member.Touched || identity == nil {
				continue
			}
			pinned := *member
			if pinned.StateKey = identity.BestStateKey(nil); pinned.StateKey != fleet.StateKeyKMS {
				pinned.StateKey = fleet.StateKeyUUID
			}
			Members.Put(tx, pinned.Machine, &pinned)
		}
	}
}

// nameManifests gives the record of each manifest group what format 1 lacks: the group's name,
// which of its objects hold data, and the objects that a one-time group has applied.
func nameManifests(tx *Tx) {
	table := Resources(resource.KubernetesManifestGroups.Type)
	for _, stored := range Clusters.All(tx) {
		if len(stored.Manifests) == 0 {
			continue
		}
		var groups []fleet.Manifest
		declared := map[fleet.ObjectRef]fleet.Object{}
		for _, r := range table.By(tx, InCluster(stored.Name)) {
			group := manifest.Group(r)
			if objects, err := manifest.Parse(group.ID, group.Data); err == nil { // else its sync says what is wrong
				group.Objects = manifest.Objects(objects)
			}
			for _, object := range group.Objects {
				declared[object.ObjectRef] = object
			}
			groups = append(groups, group)
		}
		next := *stored
		next.Manifests = map[string]fleet.AppliedManifest{}
		for id, record := range stored.Manifests {
			r := table.Get(tx, id)
			if r == nil { // the group has gone or moved, and the cluster has not been synced since
				r = resource.KubernetesManifestGroups.New(id, nil)
				r.Labels[resource.LabelCluster] = stored.Name
			}
			record.Name, record.Objects = manifest.GroupName(r), slices.Clone(record.Objects)
			for i, object := range record.Objects {
				ref := manifest.Plain(object.ObjectRef)
				record.Objects[i] = fleet.Object{ObjectRef: ref, DeletesClaims: declared[ref].DeletesClaims}
			}
			next.Manifests[id] = record
		}
		next.FollowManifests(groups)
		for _, group := range groups {
			if group.Once && !next.Manifests[group.ID].Due(group) {
				next.Seed(group.Objects)
			}
		}
		Clusters.Put(tx, next.Name, &next)
	}
}

// markInstalledDisks marks what Roost installed as its own. Format 1 knows volumes but not their
// disks, so each disk lists by label alone what it may hold, until the machine is read again.
func markInstalledDisks(tx *Tx) {
	for _, machine := range Hardware.IDs(tx) {
		if !hasBeenInACluster(tx, machine) {
			continue
		}
		hardware := *Hardware.Get(tx, machine)
		var volumes []string
		for _, volume := range hardware.Volumes {
			if !volume.WipedByReset() {
				volumes = append(volumes, volume.ID)
			}
		}
		hardware.Disks = slices.Clone(hardware.Disks)
		for i, disk := range hardware.Disks {
			if disk.System {
				hardware.Disks[i] = ownDisk(disk, slices.Concat(fleet.BootPartitions, []string{"STATE", "EPHEMERAL"}, volumes))
			} else if disk.Data {
				hardware.Disks[i] = ownDisk(disk, volumes)
			}
		}
		Hardware.Put(tx, machine, &hardware)
	}
}

func ownDisk(disk fleet.Disk, labels []string) fleet.Disk {
	disk.Own = true
	for i, label := range labels {
		disk.Contents = append(disk.Contents, fleet.Content{Partition: uint64(i + 1), PartitionLabel: label})
	}
	return disk
}

func hasBeenInACluster(r Reader, machine string) bool {
	if member := Members.Get(r, machine); member != nil && member.Touched {
		return true
	}
	if identity := Machines.Get(r, machine); identity != nil && identity.Quarantine != nil {
		return true
	}
	// Format 1 records a release only in a host's history, in these words.
	host := Hosts.First(r, OnMachine(machine))
	return host != nil && slices.ContainsFunc(host.History, func(e fleet.HostEvent) bool { return strings.HasPrefix(e.Text, "released by cluster ") })
}
