package intent

import (
	"fmt"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/policy"
	"github.com/roostmetal/roost/internal/state/grantee"
)

func (e *Edit) checkPolicy(_, r *resource.Resource) {
	if r.ID != resource.AccessPolicyID {
		e.refuse(r, "would have no effect: there is one policy", "use the ID "+resource.AccessPolicyID)
	}
	grantee.NoteHolders(e.tx)
	if !e.thorough {
		return
	}
	for _, name := range grantee.Lapsed(e.tx) {
		e.warnOfLapse(r, name)
	}
	for _, finding := range policy.Check(resource.AccessPolicies.Spec(r)) {
		if finding.Doubt {
			e.warn(r, finding.Message, finding.Fix)
		} else {
			e.refuse(r, finding.Message, finding.Fix)
		}
	}
}

// takeClusterName keeps the grants on an earlier cluster from passing to a new one of its name,
// unless it is those who had them that make it again.
func (e *Edit) takeClusterName(before, cluster *resource.Resource) {
	if before != nil {
		return
	}
	madeByGrantee := e.writer.OperatesByName != nil && e.writer.OperatesByName(cluster.ID)
	if madeByGrantee && grantee.Names(e.tx)[cluster.ID] == fleet.NameHeld {
		return
	}
	if lapsed := grantee.Arrive(e.tx, cluster.ID); lapsed {
		e.warnOfLapse(cluster, cluster.ID)
	}
}

func (e *Edit) warnOfLapse(r *resource.Resource, name string) {
	e.warn(r, fmt.Sprintf("the AccessPolicy's grants for %q were for an earlier holder of that name, and do not pass on", name),
		fmt.Sprintf("an Admin passes them on with `roost grants renew %s`", name))
}
