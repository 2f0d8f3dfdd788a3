package people

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

// Assertion is what an identity provider has proved about a person.
type Assertion struct {
	// How names the protocol in the audit log.
	How             string
	Issuer, Subject string
	Email           string
	Labels          resource.Labels
	// SubjectFrom and LabelsFrom say which claims those came from, in words for a refusal.
	SubjectFrom, LabelsFrom string
}

var errNoRule = errors.New("no rule matches")

// Judge runs the check of a provider's answer, unless its source has brought too many bad ones.
func (d *Directory) Judge(source netip.Addr, check func() error) error {
	refund, err := d.throttle.spend(d.now(), charge{d.throttle.sources, networkOf(source)})
	if err != nil {
		return err
	}
	if err = check(); err == nil {
		refund()
	}
	return err
}

// Trust logs in the person whom an identity provider vouches for, and takes over their labels.
func (d *Directory) Trust(ctx context.Context, a Assertion, source netip.Addr) (Session, error) {
	if known := d.User(a.Email); known != nil && known.RoleMapped {
		if err := d.store.Update(ctx, func(tx *store.Tx) error { return d.lapse(tx, a) }); err != nil {
			return Session{}, Refuse(ctx, a.Email, a.How, err)
		}
	}
	return d.admit(ctx, a.Email, a.How, source, func(tx *store.Tx) error {
		user, err := d.vouchedFor(tx, a)
		if errors.Is(err, errNoRule) {
			return status.Errorf(codes.PermissionDenied, "%s has no role here: %s, which no SAMLLabelRule matches; "+
				"an Admin can add a rule, or run `roost user create %[1]s --role ROLE`", a.Email, a.LabelsFrom)
		} else if err != nil {
			return err
		}
		return d.put(tx, user, a)
	})
}

// lapse ends the access of a user whom the rules no longer let in, although their login then fails.
func (d *Directory) lapse(tx *store.Tx, a Assertion) error {
	stored := store.Users.Get(tx, a.Email)
	if _, err := d.vouchedFor(tx, a); stored == nil || !errors.Is(err, errNoRule) {
		return nil
	}
	user := *stored
	user.Role, user.Labels, user.Sessions, user.Keys = access.None.String(), nil, nil, nil
	return d.put(tx, &user, a)
}

func (d *Directory) put(tx *store.Tx, user *fleet.User, a Assertion) error {
	if d.keepingAdmin(tx, func() error { save(tx, user); return nil }) != nil {
		return status.Errorf(codes.PermissionDenied, "%s is the last Admin, and would lose that role: %s; "+
			"correct that at the identity provider, or start the server once with --recover-admin", a.Email, a.LabelsFrom)
	}
	return nil
}

// vouchedFor returns the user as an assertion leaves them.
func (d *Directory) vouchedFor(r store.Reader, a Assertion) (*fleet.User, error) {
	user, stored := d.newUser(a.Email, access.None), store.Users.Get(r, a.Email)
	if stored != nil {
		*user = *stored
	}
	// An address can pass to someone else, who must not inherit the account.
	if pinned, seen := user.Subjects[a.Issuer]; seen && pinned != a.Subject {
		return nil, status.Errorf(codes.PermissionDenied, "%s is not what it was when %s first signed in; "+
			"if this is the same person, an Admin can run `roost user reset %[2]s`", a.SubjectFrom, a.Email)
	}
	first, each := matchRules(r, a.Labels)
	switch {
	case stored == nil && first != nil:
		user.Role, user.RoleMapped = first.String(), each != nil && *each == *first
	case each != nil:
		user.Role, user.RoleMapped = each.String(), true
	case stored != nil && !stored.RoleMapped:
	case d.DefaultRole == nil:
		return nil, errNoRule
	default:
		user.Role = d.DefaultRole.String()
	}
	subjects := map[string]string{a.Issuer: a.Subject}
	maps.Copy(subjects, user.Subjects)
	user.Subjects, user.Labels, user.Link = subjects, a.Labels, nil
	return user, nil
}

// matchRules returns the highest role of the rules that match, and of those among them that count
// at each login. Either is nil if there is none.
func matchRules(r store.Reader, labels resource.Labels) (first, each *access.Role) {
	for _, rule := range store.Resources(resource.SAMLLabelRules.Type).All(r) {
		spec := resource.SAMLLabelRules.Spec(rule)
		role, err := ParseRole(cmp.Or(spec.AssignRole, spec.AssignRoleOnRegistration))
		if err != nil || rule.Phase != resource.Running || slices.ContainsFunc(spec.MatchLabels, func(selector string) bool {
			query, err := resource.ParseSelector(selector)
			return err != nil || !labels.Matches(query)
		}) {
			continue
		}
		if first == nil || role > *first {
			first = &role
		}
		if higher := each == nil || role > *each; higher && spec.UpdateOnEachLogin {
			each = &role
		}
	}
	return first, each
}

// Label returns the label for one value of a claim. What a selector could not hold is %-escaped.
func Label(name, value string) string {
	label := []byte(resource.ProviderLabelPrefix + name + "/")
	oddSpaces := strings.TrimSpace(value) != value || strings.Contains(value, ": ") || strings.Contains(value, " in ") || strings.Contains(value, " notin ")
	for _, b := range []byte(value) {
		mayBeSpace := b == ' ' || b > 0x7f
		oddSpace := oddSpaces && mayBeSpace
		if b < ' ' || b == 0x7f || strings.IndexByte("%,=!<>()", b) >= 0 || oddSpace {
			label = fmt.Appendf(label, "%%%02X", b)
		} else {
			label = append(label, b)
		}
	}
	return string(label)
}
