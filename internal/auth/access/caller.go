package access

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/model/policy"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// The kinds of Credential that FindCredential knows.
const (
	KeyCredential     = "key"
	SessionCredential = "session"
)

// Credential is something that a caller has proved to hold.
type Credential struct {
	// Kind and ID name it in the audit log, so ID is no secret.
	Kind, ID string
	// Owner is an e-mail address if Person is set, and a service account's name otherwise.
	Owner  string
	Person bool
	// OwnerID, if set, is the Caller.ID that the owner must still have.
	OwnerID string
	// Limit is the most that it may do, whatever its owner may.
	Limit Role
	// Cluster, if set, is the only cluster that it is good for.
	Cluster string
	// Expires is zero if it does not.
	Expires time.Time
	// Stands reports that it has not been revoked. It runs at each commit, so it must be quick.
	Stands func(store.Reader) bool
	// armored is the public half of a key.
	armored string
}

// FindCredential returns a key by its fingerprint, or a browser session by its hash.
func FindCredential(r store.Reader, kind, id string) (Credential, bool) {
	c := Credential{Kind: kind, ID: id, Limit: Admin, Stands: func(r store.Reader) bool {
		_, stands := FindCredential(r, kind, id)
		return stands
	}}
	if user := store.Users.First(r, store.Session(id)); user != nil && kind == SessionCredential {
		for _, session := range user.Sessions {
			if session.Hash == id {
				c.Owner, c.OwnerID, c.Person, c.Expires = user.Email, user.ID, true, session.Expires
				return c, true
			}
		}
	}
	if account := store.ServiceAccounts.First(r, id); account != nil && kind == KeyCredential {
		for _, key := range account.Keys {
			if key.Fingerprint == id {
				c.Owner, c.OwnerID, c.Expires, c.armored = account.Name, account.ID, key.Expires, key.Armored
				return c, true
			}
		}
	}
	if user := store.Users.First(r, id); user != nil && kind == KeyCredential {
		for _, key := range user.Keys {
			if key.Fingerprint == id {
				c.Owner, c.OwnerID, c.Person, c.Expires, c.armored = user.Email, user.ID, true, key.Expires, key.Armored
				if key.Role != "" {
					c.Limit, _ = ParseRole(key.Role) // None, if it is not one
				}
				return c, true
			}
		}
	}
	return Credential{}, false
}

// Caller is who makes a call. The zero value is anonymous and may do nothing.
type Caller struct {
	// Name is a person's e-mail address, or a service account's name.
	Name   string
	Person bool
	// ID tells the caller from an earlier one of the same name.
	ID string
	// Role is what the caller may do in the whole fleet.
	Role       Role
	Labels     map[string]string
	Credential Credential

	// own is the role before a credential confines it to one cluster.
	own    Role
	grants grants
	// exactCase is the service account's ExactCase.
	exactCase bool
	store     *store.Store
	// revision is that of the user or the service account that all this was read from.
	revision store.Revision
}

var errCredentialEnded = errors.New("the credential has expired or was removed")

// resolve returns the caller that a credential stands for, which is was if nothing has changed.
func resolve(s *store.Store, c Credential, was *Caller) (*Caller, error) {
	r := s.Snapshot()
	revoked := c.Stands != nil && !c.Stands(r)
	expired := !c.Expires.IsZero() && !time.Now().Before(c.Expires)
	if revoked || expired {
		return nil, errCredentialEnded
	}
	caller, role := Caller{Name: c.Owner, Person: c.Person, Credential: c, store: s}, ""
	if user := store.Users.Get(r, c.Owner); c.Person && user != nil {
		caller.revision, caller.ID, caller.Labels, role = store.Users.Revision(r, c.Owner), user.ID, user.Labels, user.Role
	} else if account := store.ServiceAccounts.Get(r, c.Owner); !c.Person && account != nil {
		caller.revision, caller.ID, role = store.ServiceAccounts.Revision(r, c.Owner), account.ID, account.Role
		caller.exactCase = account.ExactCase
	}
	own, err := ParseRole(role)
	ownerReplaced := c.OwnerID != "" && c.OwnerID != caller.ID
	if err != nil || ownerReplaced {
		return nil, errCredentialEnded
	}
	if was != nil && was.revision == caller.revision && was.grants.current(r) {
		return was, nil
	}
	caller.own, caller.grants = min(own, c.Limit), grantsTo(r, &caller, own)
	if c.Cluster == "" {
		caller.Role = caller.own
	}
	return &caller, nil
}

// CallerOf returns who makes the call that ctx belongs to, with the access that they have now.
func CallerOf(ctx context.Context) Caller { return *callOf(ctx).caller.Load() }

// Identity is the mail address by which policies and the audit log know the caller.
func (c Caller) Identity() string {
	if c.Person || c.Name == "" {
		return c.Name
	}
	return siderov1.ServiceAccountIdentity(c.Name)
}

// Provider returns the ID of the infrastructure provider that is calling, or "".
func (c Caller) Provider() string {
	if id, is := strings.CutPrefix(c.Name, intent.ProviderAccountPrefix); is && !c.Person && c.Role == InfraProvider {
		return id
	}
	return ""
}

func (c Caller) reaches(cluster string) bool {
	confinedElsewhere := c.Credential.Cluster != "" && c.Credential.Cluster != cluster
	return cluster != "" && !confinedElsewhere
}

// RoleOn returns the highest of the caller's own role and those that the AccessPolicy grants on a
// cluster. For "" it is Role.
func (c Caller) RoleOn(cluster string) Role {
	if !c.reaches(cluster) {
		return c.Role
	}
	granted, _ := c.grants.On(cluster)
	return min(max(c.own, granted), c.Credential.Limit)
}

// May reports whether the caller has a role on a cluster.
func (c Caller) May(role Role, cluster string) bool { return c.RoleOn(cluster) >= role }

// HighestRole returns the most that the caller may do on any cluster.
func (c Caller) HighestRole() Role {
	return min(max(c.own, c.grants.Highest()), c.Credential.Limit)
}

// SameAccess reports whether nothing that decides the caller's access has changed since earlier.
func (c Caller) SameAccess(earlier Caller) bool {
	return c.own == earlier.own && c.grants.source == earlier.grants.source && maps.Equal(c.Labels, earlier.Labels)
}

// Groups returns the Kubernetes groups that the AccessPolicy gives the caller on a cluster, sorted.
// A credential that is limited to reading gets none, since a group may stand for anything.
func (c Caller) Groups(cluster string) []string {
	if !c.reaches(cluster) || c.Credential.Limit < Operator {
		return nil
	}
	_, groups := c.grants.On(cluster)
	return groups
}

var policies = store.Resources(resource.AccessPolicies.Type)

// grants is what the AccessPolicy gives one caller.
type grants struct {
	policy.Grants
	source grantSource
}

// grantSource has the revisions of the rows that grants are read from.
type grantSource struct{ policy, names store.Revision }

func grantSourceIn(r store.Reader) grantSource {
	return grantSource{policies.Revision(r, resource.AccessPolicyID), store.GrantedNames.Revision(r, store.GrantedNamesID)}
}

func grantsTo(r store.Reader, caller *Caller, own Role) grants {
	g := grants{source: grantSourceIn(r)}
	// A provider has its own resources and no more, whatever pattern its name fits.
	if stored := policies.Get(r, resource.AccessPolicyID); stored != nil && stored.Phase != resource.TearingDown && own != InfraProvider {
		who := policy.Caller{Address: caller.Identity(), Labels: caller.Labels, ExactCase: caller.exactCase}
		g.Grants = policy.For(resource.AccessPolicies.Spec(stored), intent.GrantedNames(r), who)
	}
	return g
}

func (g grants) current(r store.Reader) bool { return g.source == grantSourceIn(r) }

// OperatesByName reports whether the AccessPolicy gives the caller a cluster of exactly this name.
func (c Caller) OperatesByName(cluster string) bool { return c.grants.OperateByName(cluster) }
