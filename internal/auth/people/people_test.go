package people

import (
	"context"
	"fmt"
	"net/netip"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/omni"
)

func init() { testtool.SeedRapid() }

func TestPasswordHashes(t *testing.T) {
	h, ctx := newHasher(), t.Context()
	hash, err := h.hash(ctx, "ada@example.com", "cr\u00e8me br\u00fbl\u00e9e!")
	require.NoError(t, err)
	require.True(t, strings.HasPrefix(hash, "$argon2id$v=19$m=32768,t=3,p=1$"), hash)
	for _, tt := range []struct {
		hash, password string
		want           bool
	}{
		{hash, "cre\u0300me bru\u0302le\u0301e!", true},
		{hash, "creme brulee!", false},
		{"", "", false},
		{strings.Replace(hash, "m=32768", "m=4000000000", 1), "x", false},
		{strings.Replace(hash, "t=3", "t=0", 1), "x", false},
		// A vector of Argon2's reference implementation.
		{"$argon2id$v=19$m=256,t=2,p=1$c29tZXNhbHQ$nf65EOgLrQMR/uIPnA4rEsF5h7TKyQwu9U1bMCHGi/4", "password", true},
	} {
		got, err := h.matches(ctx, tt.hash, tt.password)
		require.NoError(t, err)
		require.Equal(t, tt.want, got, tt)
	}
	for _, weak := range []string{"elevenchars", "ADA@example.com", strings.Repeat("x", 1025)} {
		_, err := h.hash(ctx, "ada@example.com", weak)
		require.Error(t, err, weak)
	}
}

func TestHashingIsBounded(t *testing.T) {
	h := newHasher()
	for range maxHashing {
		h.running <- struct{}{}
	}
	ctx, cancel := context.WithCancel(t.Context())
	waited := make(chan error)
	for range maxHashQueue + 1 {
		go func() { _, err := h.matches(ctx, "", "x"); waited <- err }()
	}
	require.ErrorIs(t, <-waited, errBusy, "the one that finds the queue full")
	require.Len(t, h.queue, maxHashQueue)
	cancel()
	for range maxHashQueue {
		require.ErrorIs(t, <-waited, errBusy)
	}
}

func TestThrottle(t *testing.T) {
	now, home := time.Now(), netip.MustParseAddr("192.0.2.1")
	allowed := func(th *throttle, try func(i int) (email, source string)) (count int) {
		for i := range 100 {
			email, source := try(i)
			if _, err := th.guess(email, strings.HasPrefix(email, "ada"), netip.MustParseAddr(source), now); err == nil {
				count++
			}
		}
		return count
	}
	onePair := func(i int) (string, string) { return "ada", fmt.Sprintf("2001:db8::%d", i) }
	th := newThrottle()
	require.Equal(t, 5, allowed(th, onePair))
	now = now.Add(time.Minute)
	require.Equal(t, 1, allowed(th, onePair))
	require.Equal(t, 30, allowed(newThrottle(), func(i int) (string, string) { return fmt.Sprint(i), "192.0.2.9" }))

	for _, email := range []string{"ada", "nobody"} {
		th = newThrottle()
		th.welcome("ada", home)
		require.Equal(t, 20, allowed(th, func(i int) (string, string) { return email, fmt.Sprint("198.51.100.", i) }))
		for range 100 {
			refund, err := th.guess("ada", true, home, now)
			require.NoError(t, err, "right passwords cost nothing, and others' guesses lock nobody out at home")
			refund()
		}
	}
}

func TestCodes(t *testing.T) {
	// The secret and the code at 1111111109 are from RFC 6238.
	const secret, code, at = "GEZDGNBVGY3TQOJQGEZDGNBVGY3TQOJQ", "081 804", 1111111109
	for seconds, good := range map[int64]bool{-60: false, -30: true, 0: true, 30: true, 60: false} {
		user := &fleet.User{TOTPSecret: secret}
		require.Equal(t, good, spendCode(user, code, time.Unix(at+seconds, 0)) == nil, seconds)
		require.Error(t, spendCode(user, code, time.Unix(at+seconds, 0)))
	}
}

func TestLinksExpire(t *testing.T) {
	d, now := New(storetest.Open(t), "https://roost.test"), time.Now()
	d.now = func() time.Time { return now }
	_, err := d.Create(t.Context(), "ada@example.com", "Reader")
	require.NoError(t, err)
	link, _, err := d.Reset(t.Context(), "ada@example.com")
	require.NoError(t, err)
	setup, began := d.OfferSetup(false), now
	d.challenges.put("id", challenge{}, now)
	for life, works := range map[time.Duration]func() bool{
		10 * time.Minute: func() bool { _, found := d.challenges.get("id", now); return found },
		time.Hour:        func() bool { return d.CheckSetup(path.Base(setup)) == nil },
		72 * time.Hour:   func() bool { _, err := d.LinkOwner(path.Base(link)); return err == nil },
	} {
		now = began.Add(life - time.Second)
		require.True(t, works(), life)
		now = began.Add(life)
		require.False(t, works(), life)
	}
	now = began
	_, err = d.Create(t.Context(), "root@example.com", "Admin")
	require.NoError(t, err)
	require.Error(t, d.CheckSetup(path.Base(setup)), "an Admin made another way ends the setup link")
}

func TestParseEmail(t *testing.T) {
	email, err := ParseEmail(" Ada.O'Neil+x@Example.com\r\n")
	require.NoError(t, err)
	require.Equal(t, "ada.o'neil+x@example.com", email)
	for _, bad := range []string{
		"", "ada", "Ada <ada@example.com>", "\u212aim@example.com", "a/b@example.com", "a b@example.com", "x@infra-provider.serviceaccount.omni.sidero.dev",
	} {
		_, err := ParseEmail(bad)
		require.Error(t, err, bad)
	}
}

func TestEveryLabelSelectsItselfAlone(t *testing.T) {
	values := rapid.OneOf(rapid.String(), rapid.StringMatching(`([a ,=():%!\x{a0}]| in | notin |%20){1,5}`))
	rapid.Check(t, func(t *rapid.T) {
		value, other := values.Draw(t, "value"), values.Draw(t, "other")
		query, err := resource.ParseSelector(Label("groups", value))
		require.NoError(t, err)
		require.True(t, resource.Labels{Label("groups", value): ""}.Matches(query))
		require.Equal(t, value == other, resource.Labels{Label("groups", other): ""}.Matches(query))
	})
}

func TestALoginAtTheProviderBringsBackNoGrants(t *testing.T) {
	const email = "ada@example.com"
	s := storetest.Open(t)
	d := New(s, "https://roost.test")
	d.DefaultRole = new(access.None)
	policy := resource.AccessPolicies.New(resource.AccessPolicyID, &omni.AccessPolicySpec{
		Rules: []*omni.AccessPolicyRule{{Users: []string{email}, Clusters: []string{"prod"}, Role: "Admin"}},
	})
	logIn := func() access.Role {
		require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error {
			store.Resources(policy.Type).Put(tx, policy.ID, policy)
			assertion := Assertion{Email: email, Issuer: "idp", Subject: "ada"}
			user, err := d.vouchedFor(tx, assertion)
			if err != nil {
				return err
			}
			return d.put(tx, user, assertion)
		}))
		caller, err := access.NewGuard(s, nil, nil).Resolve(access.Credential{Owner: email, Person: true, Limit: access.Admin})
		require.NoError(t, err)
		return caller.RoleOn("prod")
	}
	require.Equal(t, access.Admin, logIn(), "granted before the first login")
	require.Equal(t, access.Admin, logIn())
	require.NoError(t, d.Delete(t.Context(), email))
	require.Equal(t, access.None, logIn())
}
