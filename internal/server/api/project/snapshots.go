package project

import (
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/proto/omni"
)

// snapshotResources has nothing for a cluster of which no snapshot was ever tried.
func snapshotResources(report *execute.Report) []*resource.Resource {
	if report == nil {
		return nil
	}
	name, state := report.Input.Intent.Name, report.Snapshots
	if len(state.Stored) == 0 && state.Tried.IsZero() {
		return nil
	}
	status := &omni.EtcdBackupStatusSpec{Status: omni.EtcdBackupStatusSpec_Ok, Error: state.Error}
	if state.Running {
		status.Status = omni.EtcdBackupStatusSpec_Running
	} else if state.Error != "" {
		status.Status = omni.EtcdBackupStatusSpec_Error
	}
	if latest := state.Latest(report.Input.Now); !latest.IsZero() {
		status.LastBackupTime, status.LastBackupAttempt = timestamppb.New(latest), timestamppb.New(latest)
	}
	if !state.Tried.IsZero() {
		status.LastBackupAttempt = timestamppb.New(state.Tried)
	}
	all := []*resource.Resource{resource.EtcdBackupStatuses.New(name, status)}
	for i, stored := range state.Stored {
		id := fmt.Sprintf("%s-%d", name, stored.Taken.Unix())
		if i+1 < len(state.Stored) && state.Stored[i+1].Taken.Unix() == stored.Taken.Unix() {
			id += stored.Taken.Format(".000")
		}
		all = append(all, resource.EtcdBackups.New(id, &omni.EtcdBackupSpec{CreatedAt: timestamppb.New(stored.Taken), Snapshot: stored.Name, Size: uint64(stored.Size)}))
	}
	for _, r := range all {
		r.Labels[resource.LabelCluster] = name
	}
	return all
}
