package server_test

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/omni"
)

// withEncryptedMember returns a server that holds the disk key of one machine, which is off.
func withEncryptedMember(t *testing.T, changes ...func(*server.Config)) *servertest.Server {
	s := servertest.Start(t, changes...)
	m := s.Boot(sim.Options{})[0]
	s.AwaitMachines(resource.LabelReadyToUse, 1)
	m.PowerOff()
	cluster := resource.Clusters.New("prod", &omni.ClusterSpec{TalosVersion: "1.12.6", KubernetesVersion: "1.34.1", Features: &omni.ClusterSpec_Features{DiskEncryption: true}})
	set := resource.MachineSets.New(resource.ControlPlanesID("prod"), &omni.MachineSetSpec{})
	set.Labels = resource.Labels{resource.LabelCluster: "prod", resource.LabelControlPlane: ""}
	for _, r := range []*resource.Resource{cluster, set} {
		_, err := s.Client(s.Env[keyVariable]).Resources().Create(t.Context(), r)
		require.NoError(t, err)
	}
	require.NoError(t, s.Store().Update(t.Context(), func(tx *store.Tx) error {
		intent.AddNode(tx, &fleet.Set{ID: set.ID, Cluster: "prod", ControlPlane: true}, m.UUID(), time.Now())
		store.Members.Put(tx, m.UUID(), &fleet.Member{Machine: m.UUID(), Cluster: "prod", Set: set.ID, ControlPlane: true, Touched: true})
		return nil
	}))
	return s
}

func TestAMoveThatWouldLockDisksNeedsConsent(t *testing.T) {
	t.Parallel()
	s := withEncryptedMember(t)
	s.Restart()
	s.Stop()

	otherRoot := s.Config
	fromFiles(t, []*certificate{issue(t, nil)})(&otherRoot)
	require.ErrorContains(t, refusal(t, otherRoot), "the certificate has another root, so 1 machines whose disk keys Roost holds")

	_, port, err := net.SplitHostPort(strings.TrimPrefix(s.URL, "https://"))
	require.NoError(t, err)
	s.Config.Advertise = "https://localhost:" + port
	err = refusal(t, s.Config)
	require.ErrorContains(t, err, "start with --advertise "+s.URL)
	_, code, _ := strings.Cut(err.Error(), "--confirm-move ")

	otherRoot.ConfirmMove = code
	require.ErrorContains(t, refusal(t, otherRoot), "another root", "the consent is for one move")
	s.Config.ConfirmMove = code
	s.Restart()
	s.Config.ConfirmMove = ""
	s.Restart()
}

func TestACertificateThatWouldLockDisksIsNotReloaded(t *testing.T) {
	t.Parallel()
	var log servertest.Log
	known, stranger := issue(t, nil), server.Config{}
	s := withEncryptedMember(t, fromFiles(t, []*certificate{known}), log.Capture(t))
	fromFiles(t, []*certificate{issue(t, nil)})(&stranger)
	require.NoError(t, os.Rename(stranger.TLSCert, s.Config.TLSCert))
	require.NoError(t, os.Rename(stranger.TLSKey, s.Config.TLSKey))

	roots := x509.NewCertPool()
	roots.AddCert(known.Certificate)
	s.Await("the files are read again", func() bool {
		conn, err := tls.Dial("tcp", strings.TrimPrefix(s.URL, "https://"), &tls.Config{RootCAs: roots})
		require.NoError(t, err)
		conn.Close()
		return strings.Contains(log.String(), "kept the former certificate")
	})
}
