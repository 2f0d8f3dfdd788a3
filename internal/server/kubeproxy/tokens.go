package kubeproxy

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

const (
	// Every token starts with tokenPrefix, so that a scanner can find one that leaked.
	tokenPrefix  = "roost-kube-"
	passPrefix   = tokenPrefix + "pass."
	storedPrefix = tokenPrefix + "token."
	storedKind   = "kubeconfig token"

	passLife         = time.Hour
	maxTokenLife     = 3650 * 24 * time.Hour
	maxClusterTokens = 1000
	maxGroups        = 32
	maxNameLength    = 253

	mastersGroup = "system:masters"
	readersGroup = "roost:readers"
)

var errBadToken = errors.New("the token has expired, was revoked, or is for a cluster that was deleted; get another with `roost kubeconfig`")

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

// Pass returns a short-lived token with which a caller is itself in one cluster.
func (p *Proxy) Pass(caller access.Caller, cluster *fleet.Cluster) (token string, expires time.Time) {
	return p.passes.Issue(caller.Credential.ID+"/"+cluster.UUID, caller.Credential.Within(cluster))
}

// NewToken returns a token for automation and its secret. AddToken makes it work.
func NewToken(r store.Reader, maker access.Caller, cluster *fleet.Cluster, as Identity, life time.Duration) (*fleet.KubeToken, string, error) {
	if err := checkToken(as, life); err != nil {
		return nil, "", status.Error(codes.InvalidArgument, err.Error())
	}
	id, now := strings.ToLower(rand.Text()[:12]), time.Now()
	secret := storedPrefix + id + "." + rand.Text()
	hash := sha256.Sum256([]byte(secret))
	return &fleet.KubeToken{
		ID: id, Hash: hash[:], Cluster: cluster.Name, ClusterUUID: cluster.UUID, User: as.User, Groups: as.Groups,
		Maker: makerNamed(r, maker.Name, maker.Person), Created: now, Expires: now.Add(life),
	}, secret, nil
}

// AddToken stores a token, and forgets the dead ones.
func AddToken(tx *store.Tx, token *fleet.KubeToken) error {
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

// Tokens returns the tokens that are not dead, oldest first.
func Tokens(r store.Reader) []*fleet.KubeToken {
	tokens := slices.DeleteFunc(store.KubeTokens.All(r), func(token *fleet.KubeToken) bool { return !live(r, token) })
	slices.SortFunc(tokens, func(a, b *fleet.KubeToken) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return tokens
}

func (p *Proxy) credentialOf(secret string) (access.Credential, error) {
	if credential, ok := p.passes.Get(secret); ok {
		return credential, nil
	}
	id, _, _ := strings.Cut(strings.TrimPrefix(secret, storedPrefix), ".")
	r, hash := p.store.Snapshot(), sha256.Sum256([]byte(secret))
	token := store.KubeTokens.Get(r, id)
	if !live(r, token) || subtle.ConstantTimeCompare(hash[:], token.Hash) != 1 {
		return access.Credential{}, errBadToken
	}
	return access.Credential{
		Kind: storedKind, ID: id, Owner: token.Maker.Name, Person: token.Maker.Person, Limit: access.Operator,
		Cluster: token.Cluster, Expires: token.Expires,
		Stands: func(r store.Reader) bool { return live(r, store.KubeTokens.Get(r, id)) },
	}, nil
}
