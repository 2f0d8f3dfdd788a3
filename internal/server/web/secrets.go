package web

import (
	"crypto/rand"
	"net/http"
	"sync"
	"time"

	"github.com/roostmetal/roost/internal/server/web/ui"
)

// secretLife is how long a browser has to follow the redirect to its secret.
const secretLife = time.Minute

// secret is something that cannot be looked up again, such as a new key.
type secret struct {
	title, text, value string
	back               ui.Link
}

// secrets holds each secret, in memory only, between the post that made it and the page that shows it.
type secrets struct {
	mu      sync.Mutex
	waiting map[secretKey]secret
}

// secretKey has the session in it, so the ID in the page's address is of no use to anyone else.
type secretKey struct{ session, id string }

func (s *secrets) put(key secretKey, made secret) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting[key] = made
	time.AfterFunc(secretLife, func() { s.take(key) })
}

func (s *secrets) take(key secretKey) (secret, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	made, found := s.waiting[key]
	delete(s.waiting, key)
	return made, found
}

// showOnce answers a post with a secret. It redirects, so that a reload does not post again.
func (v *visit) showOnce(made secret) screen {
	key := secretKey{v.who.Credential.ID, rand.Text()}
	v.secrets.put(key, made)
	return screen{redirect: at("/shown", key.id)}
}

func secretPage(v *visit) (screen, error) {
	made, found := v.secrets.take(secretKey{v.who.Credential.ID, v.r.PathValue("id")})
	if !found {
		return screen{title: "Shown once", status: http.StatusGone, body: secretGone()}, nil
	}
	return screen{title: made.title, body: secretView(made)}, nil
}
