package web_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

func TestRunningASite(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, func(c *server.Config) {
		c.RequireApproval, c.Backups = true, server.Backups{To: t.TempDir(), Interval: time.Hour, Keep: 3}
	})
	b := newTab(t, s)
	b.createAdmin()
	for _, section := range []string{"clusters", "machines", "classes", "media", "hosts", "policies"} {
		b.visit("/" + section)
		b.SeeIn(".empty", "yet")
		b.look(section + "-empty")
	}
	machines := s.Boot(sim.Options{Count: 3})
	b.admit()
	b.classify(machines[0])
	b.makeMedia()
	b.addHost()
	invitation := b.grantAccess()

	b.Click("Audit log")
	b.Fill("q", "MachineClass")
	b.Click("Search")
	b.Await(`location.search.includes("MachineClass")`)
	b.SeeIn("tbody tr:first-child", "admin@example.com")
	b.SeeIn("tbody tr:first-child", "create MachineClass "+markup)
	b.visit("/audit")
	b.look("audit")
	b.visit("/clusters/edge")
	b.SeeIn(".byline", "Healthy")
	b.Click("Snapshots")
	b.Click("Take one now")
	b.See("Stored and verified")
	b.look("snapshots")
	b.Click("Recover etcd…")
	b.look("recover-refused")
	b.visit("/clusters/edge/snapshots")
	b.Click("Restore")
	b.Click("In its own cluster…")
	b.ClickOn("[name=force]")
	b.Click("Show what it would do")
	b.See("Saved, then wiped")
	b.look("recover")
	b.Click("Backups")
	b.SeeIn("td", "kB")
	b.look("backups")

	// An open page says that it is cut off, and recovers by itself.
	b.Click("Machines")
	b.See("Search")
	b.following()
	s.Stop()
	b.See("Disconnected.")
	b.look("disconnected")
	s.Restart()
	b.Await(`window.sameLoad && document.querySelector("#connection").hidden`)

	// It leaves when its session ends.
	b.Open(invitation)
	b.Fill("password", logintest.Password, "repeat", logintest.Password)
	b.Click("Save and sign in")
	b.See("Your fleet")
	b.look("home-reader")
	b.following()
	require.NoError(t, s.People.Delete(t.Context(), "reader@example.com"))
	b.Await(`location.pathname === "/login"`)
	for _, text := range b.ConsoleErrors() {
		assert.Contains(t, text, "Failed to load resource")
	}
}

func (b *tab) admit() {
	b.Click("Joining")
	b.See("Approve 3 machines…")
	b.look("joining")
	b.Click("Approve 3 machines…")
	b.See("Approve 3 machines?")
	b.Click("Approve")
	b.SeeIn(".pills", "Free\n3")

	b.Click("Joining")
	b.Click("New token")
	b.Fill("name", "site-a")
	b.look("new-token")
	b.Click("Create the token")
	b.SeeIn("td", " days")
	for _, action := range []string{"Revoke", "Restore", "Renew", "Make default"} {
		b.Click("Actions")
		b.Click(action + "…")
		b.SeeIn("h1", "site-a")
		b.Click(action)
		b.See("Saved the token site-a")
	}
	b.SeeIn("tbody tr:last-child", "Default")
	tokens, err := b.server.Admin.Resources().List(b.t.Context(), client.Query{Type: resource.JoinTokens.Type})
	require.NoError(b.t, err)
	require.Len(b.t, tokens, 2)
	for _, token := range tokens {
		assert.NotContains(b.t, b.Eval("document.body.innerHTML"), token.ID)
	}
}

func (b *tab) classify(m *sim.Machine) {
	b.Click("Machines")
	b.ClickOn("[data-all]")
	b.Click("All 3 that match")
	b.ClickOn("[value='" + m.UUID() + "']")
	b.look("select")
	b.Click("Label")
	b.See("Label 2 machines")
	b.Eval("history.back()")
	b.Await(`document.querySelector("#selection") && document.querySelectorAll("td :checked").length === 2`)
	b.Click("Label")
	b.Fill("set", "rack=a, note="+markup)
	b.look("label")
	b.Click("Save labels")
	b.See("Labelled 2 machines")
	b.SeeIn(".chips", markup)
	b.Click("rack=a")
	b.SeeIn(".pills", "All\n2")

	b.Click("Machine classes")
	b.Click("New class")
	b.Fill("name", markup, "selectors", "rack = a, ")
	b.See("a term is empty")
	b.Keys("omni.sidero.dev/cores >= 2")
	b.See("Matches 2 machines, 2 free")
	assert.Equal(b.t, "selectors", b.Eval("document.activeElement.name"))
	b.look("class")
	b.Click("Create the class")
	b.See("Saved the class " + markup)
	b.look("classes")
	b.ClickOn("td .name")
	b.SeeIn("h1", markup)

	b.visit("/new/cluster")
	b.Fill("name", "edge", "class.control-planes", markup, "size.control-planes", "1")
	b.Click("Show the plan")
	b.See("from class " + markup)
	b.Click("Create the cluster")
	b.See("Create edge: started")
	b.Click("Clusters")
	b.SeeIn("tr", "edge")
	b.look("clusters")
}

func (b *tab) makeMedia() {
	b.Click("Installation media")
	b.Click("New boot media")
	b.Fill("name", "site-a", "labels", "site=a", "subnets", "192.168.1.0/24", "proxy", "http://proxy.example.com")
	b.SeeIn("[data-previewed] .bad", "port")
	b.Fill("proxy", "http://user:secret@proxy.example.com:3128")
	b.SeeIn("[data-previewed] .warn", "tunnel")
	b.look("new-media")
	b.Fill("tunnel", "ENABLED")
	b.Click("Save the preset")
	b.See("Tunnel · through a proxy")
	assert.NotContains(b.t, b.Eval("document.body.innerHTML"), "secret")
	b.look("media")
	b.Click("Download")
	b.See("metal-amd64.iso")
	b.look("images")
	address := b.Eval(`document.querySelector(".primary").href`)
	require.True(b.t, strings.HasPrefix(address, b.server.Config.ImageFactory+"/image/"), address)
}

func (b *tab) addHost() {
	rack, err := sim.StartRack(context.Background(), sim.RackOptions{Options: sim.Options{Count: 1, Speed: 20, Network: sim.NewNetwork()}})
	require.NoError(b.t, err)
	b.t.Cleanup(func() { rack.Close() })
	b.Click("BMC hosts")
	b.Click("New host")
	host := rack.Hosts()[0]
	b.Fill("name", "rack1-01", "address", "redfish-virtualmedia://"+host.BMCAddress, "username", "admin", "password", rack.Password(),
		"fingerprint", host.BMC.Fingerprint(), "mac", host.MAC)
	b.Click("Paused\nRoost does nothing with it unasked.")
	b.look("new-host")
	b.Click("Save the host")
	b.SeeIn("tr", "Paused")
	b.look("hosts")

	// The password is never shown, and outlasts an edit.
	b.Click("rack1-01")
	b.Click("Edit")
	b.Fill("labels", "rack=1")
	assert.NotContains(b.t, b.Eval("document.body.innerHTML"), rack.Password())
	b.Click("Save the host")
	b.Click("rack1-01")
	b.Click("Power")
	b.Click("Power on…")
	b.Click("Power on")
	b.See("the power is on")
	assert.True(b.t, host.State().Powered)
	b.look("host")
}

// grantAccess returns a Reader's invitation.
func (b *tab) grantAccess() string {
	b.Click("Service accounts")
	b.Click("New account")
	b.Fill("name", "ci", "role", "Operator")
	b.Click("Create the account")
	_, key, _ := strings.Cut(b.Await(`document.querySelector(".copyable pre")?.textContent`), "OMNI_SERVICE_ACCOUNT_KEY=")
	b.look("key")
	_, err := b.server.Client(key).Management().ExplainCluster(b.t.Context(), "edge")
	require.NoError(b.t, err)
	b.Eval("location.reload()")
	b.See("Roost does not keep what this page showed")
	b.noted("status of 410")
	b.Click("Service accounts")
	b.See("Expires in ")
	b.look("service-accounts")
	b.ClickOn("tr[data-key=ci] .links a")
	b.Fill("typed", "ci")
	b.Click("Revoke")
	b.See("Revoked the key")
	_, err = b.server.Client(key).Management().ExplainCluster(b.t.Context(), "edge")
	assert.True(b.t, client.IsUnauthenticated(err), err)

	b.Click("Policies")
	b.Click("Write a policy")
	b.See("Save the policy")
	b.look("policy-form")
	b.Click("Save the policy")
	b.See("group/developers")
	b.Click("Edit")
	b.Click("Save the policy")
	b.See("*@dev.example.com")
	b.look("policies")

	b.Click("Users")
	b.Click("Invite a user")
	b.Fill("email", "reader@example.com", "role", "Operator")
	b.look("new-user")
	b.Click("Invite")
	invitation := b.Await(`document.querySelector(".copyable pre")?.textContent`)
	b.Click("Done")
	b.Click("Actions")
	b.look("users")
	b.Click("Change the role…")
	b.Fill("role", "Reader")
	b.Click("Change the role")
	b.See("now has the role Reader")
	return invitation
}
