package access

import (
	"crypto/rand"
	"crypto/sha256"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

const maxPasses = 16384

// Passes are short-lived secrets that stand in for a credential where that cannot go, such as in
// kubectl or on another host name. They live in memory, and their holders ask again after a restart.
type Passes[T any] struct {
	prefix string
	life   time.Duration

	mu       sync.Mutex
	bySecret *simplelru.LRU[[sha256.Size]byte, *pass[T]]
	byHolder *simplelru.LRU[string, *pass[T]]
}

type pass[T any] struct {
	secret  string
	expires time.Time
	value   T
}

// NewPasses returns passes whose secrets start with prefix.
func NewPasses[T any](prefix string, life time.Duration) *Passes[T] {
	p := &Passes[T]{prefix: prefix, life: life}
	p.bySecret, _ = simplelru.NewLRU[[sha256.Size]byte, *pass[T]](maxPasses, nil) // fails only for a size below 1
	p.byHolder, _ = simplelru.NewLRU[string, *pass[T]](maxPasses, nil)
	return p
}

// Issue returns a secret for a value. A holder who asks again gets the same one for half of its
// life, and so cannot crowd out the others.
func (p *Passes[T]) Issue(holder string, value T) (secret string, expires time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	issued, ok := p.byHolder.Get(holder)
	if !ok || time.Until(issued.expires) < p.life/2 {
		issued = &pass[T]{secret: p.prefix + rand.Text(), expires: time.Now().Add(p.life)}
		p.byHolder.Add(holder, issued)
	}
	issued.value = value
	p.bySecret.Add(sha256.Sum256([]byte(issued.secret)), issued)
	return issued.secret, issued.expires
}

// Get returns the value of a secret that has not expired.
func (p *Passes[T]) Get(secret string) (value T, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if issued, ok := p.bySecret.Get(sha256.Sum256([]byte(secret))); ok && time.Now().Before(issued.expires) {
		return issued.value, true
	}
	return value, false
}

// Within returns a credential that opens one cluster only, and not a later one of the same name.
func (c Credential) Within(cluster *fleet.Cluster) Credential {
	stands, name, uuid := c.Stands, cluster.Name, cluster.UUID
	c.Cluster = name
	c.Stands = func(r store.Reader) bool {
		now := store.Clusters.Get(r, name)
		return now != nil && now.UUID == uuid && stands(r)
	}
	return c
}
