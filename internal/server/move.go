package server

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// A machine keeps the address and the root that it joined with. One whose disk keys Roost holds
// does not boot without them, and its link hides that until it tries.

// checkMove refuses a start with another address or root than the last, while that would lock
// members out of their disks, unless --confirm-move names exactly this move.
func (s *Server) checkMove(ctx context.Context, settings *tls.Config, home joinargs.Home) error {
	r, next := s.store.Snapshot(), store.Home{URL: home.URL, TrustRoot: home.TrustRoot}
	last := store.Homes.Get(r, store.InstallationID)
	if last != nil && *last == next {
		return nil
	}
	if last != nil {
		stranded, err := s.strandedByMove(r, settings, *last, next)
		if err != nil {
			return err
		}
		if len(stranded) > 0 {
			code := fmt.Sprintf("%.5x", sha256.Sum256(fmt.Append(nil, *last, next, stranded)))
			if s.config.ConfirmMove != code {
				return refuseMove(*last, next, stranded, code)
			}
			s.config.Logger.Warn("moved with --confirm-move, though disks depend on the former address or root", "from", last.URL, "to", next.URL, "machines", stranded)
		}
	}
	return s.store.Update(ctx, func(tx *store.Tx) error {
		store.Homes.Put(tx, store.InstallationID, &next)
		return nil
	})
}

func refuseMove(last, next store.Home, stranded []string, code string) error {
	change, back, unless := "the certificate has another root", "go back to the certificate that they know", "to start without them"
	if addressOf(last.URL) != addressOf(next.URL) {
		change, back = "the advertised address is now "+next.URL, "start with --advertise "+last.URL+" and the certificate that they know"
		unless = "if that address still leads here, or " + unless
	}
	return fmt.Errorf("%s, so %d machines whose disk keys Roost holds may not boot again, such as %s; %s; %s, pass --confirm-move %s",
		change, len(stranded), stranded[0], back, unless, code)
}

func (s *Server) strandedByMove(r store.Reader, settings *tls.Config, last, next store.Home) ([]string, error) {
	// ACME has no certificate yet, but it will be for the advertised name and have the given root.
	refuses := func(host, root string) bool {
		unknownRoot := next.TrustRoot != "" && next.TrustRoot != root
		return host != hostOf(next.URL) || unknownRoot
	}
	if !s.config.ACME {
		served, err := settings.GetCertificate(&tls.ClientHelloInfo{})
		if err != nil {
			return nil, err
		}
		refuses = refusers(served)
	}
	moved := addressOf(last.URL) != addressOf(next.URL)
	return keyedMembers(r, func(dialled, root string) bool {
		leftBehind := moved && addressOf(dialled) == addressOf(last.URL)
		return leftBehind || refuses(hostOf(dialled), root)
	}), nil
}

// refusers returns the test for machines that would refuse a certificate. Most are alike, so it
// remembers its answers.
func refusers(served *tls.Certificate) func(host, root string) bool {
	answers := map[[2]string]bool{}
	return func(host, root string) bool {
		refuses, known := answers[[2]string{host, root}]
		if !known {
			refuses = verify(served, host, root) != nil
			answers[[2]string{host, root}] = refuses
		}
		return refuses
	}
}

// keyedMembers returns the members with a disk key from Roost whose way home passes a test, in order.
func keyedMembers(r store.Reader, test func(dialled, root string) bool) (ids []string) {
	for _, cluster := range store.Clusters.All(r) {
		for _, id := range intent.KeyedMembers(r, cluster.Name) {
			if m := store.Machines.Get(r, id); m != nil && test(joinargs.APIURL(m.Origin.KernelArgs), m.Origin.TrustRoot) {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return ids
}

// addressOf returns the host and port of a URL, in one spelling.
func addressOf(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return ""
	}
	return strings.TrimSuffix(strings.ToLower(u.Host), ":443")
}

// guardReloads keeps the certificate in use when its files change to one that would lock members
// out of their disks.
func (s *Server) guardReloads(settings *tls.Config) {
	load := settings.GetCertificate
	var mu sync.Mutex
	var inUse, judged *tls.Certificate
	settings.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		loaded, err := load(hello)
		if err != nil {
			return nil, err
		}
		mu.Lock()
		defer mu.Unlock()
		if loaded == judged {
			return inUse, nil
		}
		if judged = loaded; inUse != nil {
			refusesOld, refusesNew := refusers(inUse), refusers(loaded)
			stranded := keyedMembers(s.store.Snapshot(), func(dialled, root string) bool {
				return refusesNew(hostOf(dialled), root) && !refusesOld(hostOf(dialled), root)
			})
			if len(stranded) > 0 {
				s.config.Logger.Error("kept the former certificate: machines whose disk keys Roost holds would refuse the new one, and not boot again; "+
					"put one in its place that has their root and their name for Roost", "machines", len(stranded), "first", stranded[0])
				return inUse, nil
			}
		}
		inUse = loaded
		return inUse, nil
	}
}
