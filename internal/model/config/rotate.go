package config

import (
	"fmt"
	"time"
)

// CA names an authority that can be rotated.
type CA string

// The authorities of the Talos API and of the Kubernetes API.
const (
	CATalos      CA = "talos"
	CAKubernetes CA = "kubernetes"
)

// Standby holds the authorities that are trusted and do not issue: during a rotation, first the
// new one and then the old.
type Standby struct {
	OS         KeyPair `json:"os,omitzero"`
	Kubernetes KeyPair `json:"k8s,omitzero"`
}

func (s *Secrets) pairs(ca CA) (issuing, standby *KeyPair) {
	if ca == CATalos {
		return &s.Certs.OS, &s.Standby.OS
	}
	return &s.Certs.Kubernetes, &s.Standby.Kubernetes
}

// Authorities returns those that are trusted, with the one that issues first.
func (s *Secrets) Authorities(ca CA) ([]*Authority, error) {
	issuing, standby := s.pairs(ca)
	first, err := issuing.authority(string(ca))
	if err != nil || standby.Certificate == nil {
		return []*Authority{first}, err
	}
	second, err := standby.authority(string(ca))
	return []*Authority{first, second}, err
}

// WithStandby returns a copy that also trusts a new authority.
func (s *Secrets) WithStandby(ca CA, now time.Time) (*Secrets, error) {
	newKey := newECDSAKey
	if ca == CATalos {
		newKey = newEd25519Key
	}
	pair, err := newAuthority(now, newKey, string(ca))
	if err != nil {
		return nil, fmt.Errorf("make a %s CA: %w", ca, err)
	}
	next := *s
	_, standby := next.pairs(ca)
	*standby = pair
	return &next, nil
}

// Switched returns a copy in which the two authorities have changed places.
func (s *Secrets) Switched(ca CA) *Secrets {
	next := *s
	issuing, standby := next.pairs(ca)
	*issuing, *standby = *standby, *issuing
	return &next
}

// WithoutStandby returns a copy that trusts only the authority that issues.
func (s *Secrets) WithoutStandby(ca CA) *Secrets {
	next := *s
	_, standby := next.pairs(ca)
	*standby = KeyPair{}
	return &next
}

func acceptedCAs(standby KeyPair) *value {
	return when(standby.Certificate != nil, list(mapping(fields{"crt": text(standby.Certificate.base64())})))
}
