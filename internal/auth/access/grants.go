package access

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/policy"
	"github.com/roostmetal/roost/internal/state/grantee"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

// RenewGrants gives a name's lapsed grants to its holder, if they are still those of the digest
// that LapsedGrants showed.
func (a Accounts) RenewGrants(ctx context.Context, name, digest string) error {
	return a.Store.Update(ctx, func(tx *store.Tx) error {
		lapsed := LapsedGrants(tx, name)
		switch {
		case name == "" || len(lapsed) == 0:
			return status.Errorf(codes.NotFound, "%.260q has no lapsed grants; `roost grants list` shows the names that have", name)
		case lapsed[0].Digest != digest:
			return status.Errorf(codes.FailedPrecondition, "the rules for %q, or its holder, have changed since they were shown; look at them again", lapsed[0].Name)
		}
		grantee.Renew(tx, lapsed[0].Name)
		return nil
	})
}

// LapsedGrants describes one name, or with "" all of them.
func LapsedGrants(r store.Reader, only string) (all []*roost.LapsedGrants) {
	holders, inPolicy := grantee.Holders(r), grantee.InPolicy(r)
	// As in other commands, a service account goes by its short name too, unless the policy has a cluster of that name.
	if only != "" && !policy.IsAddress(only) && len(inPolicy.Rules(only)) == 0 {
		only = siderov1.ServiceAccountIdentity(only)
	}
	for _, name := range grantee.Lapsed(r) {
		if only != "" && name != policy.Fold(only) {
			continue
		}
		holder, hasHolder := holders[name]
		lapsed := &roost.LapsedGrants{Name: name, HasHolder: hasHolder}
		for _, rule := range inPolicy.Rules(name) {
			lapsed.Rules = append(lapsed.Rules, describeRule(rule))
		}
		lapsed.Digest = fleet.HashStrings([]string{name, holder}, lapsed.Rules)
		all = append(all, lapsed)
	}
	return all
}

func describeRule(rule *omni.AccessPolicyRule) string {
	var gives []string
	if rule.Role != "" {
		gives = append(gives, rule.Role)
	}
	for _, group := range rule.GetKubernetes().GetImpersonate().GetGroups() {
		gives = append(gives, "Kubernetes group "+group)
	}
	return fmt.Sprintf("%s on %s: %s", abridge(rule.Users), abridge(rule.Clusters), strings.Join(gives, ", "))
}

// abridge keeps a rule with a thousand names from being repeated whole for each of them.
func abridge(names []string) string {
	const shown = 10
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
