// Package kubetoken makes and checks the tokens with which kubectl gets into a cluster through Roost.
//
// A token opens one cluster, and gives no more than its owner may have at that moment. A pass is
// short-lived, and kept in memory. A token for automation is stored, as a hash.
package kubetoken

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

const (
	// Prefix starts every token, so that a scanner can find one that leaked.
	Prefix       = "roost-kube-"
	passPrefix   = Prefix + "pass."
	storedPrefix = Prefix + "token."
	storedKind   = "kubeconfig token"

	passLife         = time.Hour
	maxTokenLife     = 3650 * 24 * time.Hour
	maxClusterTokens = 1000
	maxGroups        = 32
	maxNameLength    = 253

	mastersGroup = "system:masters"
	readersGroup = "roost:readers"
)

// ErrBad is a token that does not work.
var ErrBad = errors.New("the token has expired, was revoked, or is for a cluster that was deleted; get another with `roost kubeconfig`")

// Issuer has the tokens of one server.
type Issuer struct {
	store  *store.Store
	passes *access.Passes[access.Credential]
}

// New returns the issuer of a store.
func New(s *store.Store) *Issuer {
	return &Issuer{s, access.NewPasses[access.Credential](passPrefix, passLife)}
}

// Identity is who a cluster sees.
type Identity struct {
	User   string
	Groups []string
}

// IdentityOf returns who a caller is in a cluster. An Operator can patch the control planes'
// configs, so to give it less than everything would protect nothing.
func IdentityOf(caller access.Caller, cluster string) Identity {
	own := readersGroup
	if caller.May(access.Operator, cluster) {
		own = mastersGroup
	}
	groups := append(slices.Clone(caller.Groups(cluster)), own)
	slices.Sort(groups)
	return Identity{User: caller.Identity(), Groups: slices.Compact(groups)}
}

// Acting returns who a request with a token is in the token's cluster: the identity that a stored
// one was made with, or else the caller. The token must stand in r.
func Acting(ctx context.Context, r store.Reader) (Identity, error) {
	caller := access.CallerOf(ctx)
	if caller.Credential.Kind != storedKind {
		return IdentityOf(caller, caller.Credential.Cluster), nil
	}
	token := store.KubeTokens.Get(r, caller.Credential.ID)
	return Identity{token.User, token.Groups}, access.RequireOn(ctx, access.Operator, token.Cluster, "the maker of this token")
}

// Pass returns a short-lived token with which a caller is itself in one cluster.
func (i *Issuer) Pass(caller access.Caller, cluster *fleet.Cluster) (token string, expires time.Time) {
	return i.passes.Issue(caller.Credential.ID+"/"+cluster.UUID, caller.Credential.Within(cluster))
}

// Create stores a token for automation that the caller makes, and returns it with its secret.
func (i *Issuer) Create(ctx context.Context, cluster *fleet.Cluster, as Identity, life time.Duration) (*fleet.KubeToken, string, error) {
	if err := access.RequireOn(ctx, access.Operator, cluster.Name, "a service account's kubeconfig"); err != nil {
		return nil, "", err
	}
	if err := checkToken(as, life); err != nil {
		return nil, "", status.Error(codes.InvalidArgument, err.Error())
	}
	id, now, maker := strings.ToLower(rand.Text()[:12]), time.Now(), access.CallerOf(ctx)
	secret := storedPrefix + id + "." + rand.Text()
	hash := sha256.Sum256([]byte(secret))
	token := &fleet.KubeToken{
		ID: id, Hash: hash[:], Cluster: cluster.Name, ClusterUUID: cluster.UUID, User: as.User, Groups: as.Groups,
		Maker: makerNamed(i.store.Snapshot(), maker.Name, maker.Person), Created: now, Expires: now.Add(life),
	}
	detail := fmt.Sprintf("user %s, groups %s, until %s", as.User, strings.Join(as.Groups, ","), token.Expires.UTC().Format(time.RFC3339))
	if err := access.Audit(ctx, access.Target{Event: audit.Create, Cluster: cluster.Name, Type: storedKind, ID: id, Detail: detail}); err != nil {
		return nil, "", err
	}
	return token, secret, i.store.Update(ctx, func(tx *store.Tx) error { return add(tx, token) })
}

// Revoke ends a stored token, if the caller operates its cluster.
func (i *Issuer) Revoke(ctx context.Context, id string) error {
	token := store.KubeTokens.Get(i.store.Snapshot(), id)
	if token == nil { // the ID is not repeated, since it may be the token itself
		return status.Error(codes.NotFound, "no token has this ID; `roost kubeconfig list` shows them")
	}
	access.Describe(ctx, access.Target{Event: audit.Destroy, Cluster: token.Cluster, Type: storedKind, ID: id, Detail: "user " + token.User})
	if err := access.RequireOn(ctx, access.Operator, token.Cluster, "revoking a token"); err != nil {
		return err
	}
	return i.store.Update(ctx, func(tx *store.Tx) error { store.KubeTokens.Delete(tx, id); return nil })
}

// add stores a token, and forgets the dead ones.
func add(tx *store.Tx, token *fleet.KubeToken) error {
	count := 0
	for _, other := range store.KubeTokens.All(tx) {
		if !live(tx, other) {
			store.KubeTokens.Delete(tx, other.ID)
		} else if other.Cluster == token.Cluster {
			count++
		}
	}
	if count >= maxClusterTokens {
		return status.Errorf(codes.ResourceExhausted, "cluster %q has %d tokens; revoke those of `roost kubeconfig list -c %[1]s` that are not needed", token.Cluster, count)
	}
	store.KubeTokens.Put(tx, token.ID, token)
	return nil
}

func checkToken(as Identity, life time.Duration) error {
	unfit := func(name string) bool {
		return name == "" || len(name) > maxNameLength || name != strings.TrimSpace(name) || strings.ContainsFunc(name, unicode.IsControl)
	}
	switch {
	case as.User == "":
		return errors.New("a service account's kubeconfig needs a user name; give --user")
	case unfit(as.User) || slices.ContainsFunc(as.Groups, unfit):
		return errors.New("--user and each of --groups must have 1 to 253 characters, with no control characters and no space at either end")
	case len(as.Groups) > maxGroups:
		return errors.New("a token can have at most 32 groups")
	case life <= 0 || life > maxTokenLife:
		return errors.New("--ttl must be above zero and at most 87600h")
	}
	return nil
}

// makerNamed returns the zero Maker for one that does not exist.
func makerNamed(r store.Reader, name string, person bool) fleet.Maker {
	if person {
		if user := store.Users.Get(r, name); user != nil {
			return fleet.Maker{Name: name, Person: true, ID: user.ID}
		}
	} else if account := store.ServiceAccounts.Get(r, name); account != nil {
		return fleet.Maker{Name: name, ID: account.ID}
	}
	return fleet.Maker{}
}

// live reports whether a token may ever work again.
func live(r store.Reader, token *fleet.KubeToken) bool {
	if token == nil || !time.Now().Before(token.Expires) || makerNamed(r, token.Maker.Name, token.Maker.Person) != token.Maker {
		return false
	}
	cluster := store.Clusters.Get(r, token.Cluster)
	return cluster != nil && cluster.UUID == token.ClusterUUID
}

// Stored returns the tokens that are not dead, oldest first.
func Stored(r store.Reader) []*fleet.KubeToken {
	tokens := slices.DeleteFunc(store.KubeTokens.All(r), func(token *fleet.KubeToken) bool { return !live(r, token) })
	slices.SortFunc(tokens, func(a, b *fleet.KubeToken) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return tokens
}

// Credential returns what a token proves, or ErrBad.
func (i *Issuer) Credential(secret string) (access.Credential, error) {
	if credential, ok := i.passes.Get(secret); ok {
		return credential, nil
	}
	id, _, _ := strings.Cut(strings.TrimPrefix(secret, storedPrefix), ".")
	r, hash := i.store.Snapshot(), sha256.Sum256([]byte(secret))
	token := store.KubeTokens.Get(r, id)
	if !live(r, token) || subtle.ConstantTimeCompare(hash[:], token.Hash) != 1 {
		return access.Credential{}, ErrBad
	}
	return access.Credential{
		Kind: storedKind, ID: id, Owner: token.Maker.Name, Person: token.Maker.Person, Limit: access.Operator,
		Cluster: token.Cluster, Expires: token.Expires,
		Stands: func(r store.Reader) bool { return live(r, store.KubeTokens.Get(r, id)) },
	}, nil
}
