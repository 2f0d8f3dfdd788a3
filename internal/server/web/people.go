package web

import (
	"crypto/rand"
	"net/http"
	"slices"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

const maxKeyDays = int(siderov1.MaxServiceAccountLifetime / day)

var (
	usersLink    = ui.Link{Text: "Users", URL: "/users"}
	accountsLink = ui.Link{Text: "Service accounts", URL: "/service-accounts"}

	roles = []ui.Option{
		{Value: "Reader", Text: "Reader: sees the fleet"},
		{Value: "Auditor", Text: "Auditor: also the audit log"},
		{Value: "Operator", Text: "Operator: changes clusters"},
		{Value: "Admin", Text: "Admin: also people and secrets"},
		{Value: "None", Text: "None: only what a policy grants"},
	}
)

func usersPage(v *visit) (screen, error) {
	users, err := v.API.Users().List(v.ctx)
	return live(usersLink.Text, usersView(v, users)), err
}

func newUserPage(v *visit) (screen, error) {
	return v.submit("Invite a user", userForm(v), func() (screen, error) {
		email := v.value("email")
		if _, err := v.API.Users().Create(v.ctx, email, v.value("role")); err != nil {
			return screen{}, err
		}
		if !v.checked("password", false) {
			return goTo(usersLink.URL, "Added %s.", email), nil
		}
		return v.passwordLink(email)
	})
}

func (v *visit) takesPasswords() bool { return !v.Login.People.NoPasswords }

func (v *visit) passwordLink(email string) (screen, error) {
	link, err := v.API.Users().Reset(v.ctx, email)
	if err != nil {
		return screen{}, err
	}
	if link.URL == "" { // the server takes no passwords
		return goTo(usersLink.URL, "%s can sign in at the identity provider.", email), nil
	}
	text := "Send this link to " + email + ". It lets them choose a password once, and expires " + ago(v.now, link.Expires) + "."
	return v.showOnce(secret{title: "A link for " + email, text: text, value: link.URL, back: usersLink}), nil
}

func userPage(v *visit) (screen, error) {
	user, err := v.API.Users().Get(v.ctx, v.r.PathValue("id"))
	if err != nil {
		return screen{}, err
	}
	q := question{back: usersLink, danger: true, typed: user.Email}
	switch action := v.r.PathValue("action"); action {
	case "role":
		q = question{title: "The role of " + user.Email, button: "Change the role", back: usersLink, text: "It holds at once, also for the sessions and keys that they have."}
		q.details = ui.Select(v.field(ui.Field{Name: "role", Label: "Role", Value: user.Role}), roles)
		q.do = func() (string, error) {
			return user.Email + " now has the role " + v.value("role") + ".", v.API.Users().SetRole(v.ctx, user.Email, v.value("role"))
		}
	case "reset":
		if user.Email == v.who.Name {
			return screen{}, invalid("A reset would sign you out before you had its link. Change your password on your account's page, or ask another Admin.")
		}
		q.title, q.button, q.text = "Reset "+user.Email+"?", "Reset", "Their password, second factor, sessions and keys end."
		if v.takesPasswords() {
			q.text += " You get a link with which they choose a new password."
		}
		q.show = func() (screen, error) { return v.passwordLink(user.Email) }
	case "delete":
		q.title, q.button, q.text = "Delete "+user.Email+"?", "Delete", "Their sessions and keys end at once."
		q.do = func() (string, error) { return "Deleted " + user.Email + ".", v.API.Users().Delete(v.ctx, user.Email) }
	default:
		return screen{}, missing("action", action)
	}
	return v.ask(q)
}

func lastLogin(user *client.User) time.Time {
	t, _ := time.Parse(time.RFC3339, user.LastActive) // zero for someone who never has
	return t
}

func accountsPage(v *visit) (screen, error) {
	accounts, err := v.API.Management().ListServiceAccounts(v.ctx)
	return live(accountsLink.Text, accountsView(v, accounts)), err
}

func newAccountPage(v *visit) (screen, error) {
	return v.ask(question{
		title: "New service account", button: "Create the account", back: accountsLink, details: accountFields(v, true),
		show: v.issuing(v.value("name"), func(lifetime time.Duration) (client.IssuedKey, error) {
			return v.API.Management().CreateServiceAccount(v.ctx, v.value("name"), client.ServiceAccountOptions{Role: v.value("role"), Lifetime: lifetime})
		}),
	})
}

// issuing shows the key that issue makes, with the lifetime in the form.
func (v *visit) issuing(name string, issue func(time.Duration) (client.IssuedKey, error)) func() (screen, error) {
	return func() (screen, error) {
		lifetime, err := v.lifetime(1, maxKeyDays)
		if err != nil {
			return screen{}, err
		}
		key, err := issue(lifetime)
		if err != nil {
			return screen{}, err
		}
		variables := "OMNI_ENDPOINT=" + v.URL + "\nOMNI_SERVICE_ACCOUNT_KEY=" + key.Value
		text := "Give these variables to the command line, the SDK, Terraform or the operator. If Roost has its own CA, they also need `ROOST_CA_FILE`."
		return v.showOnce(secret{title: "A key for " + name, text: text, value: variables, back: accountsLink}), nil
	}
}

func accountPage(v *visit) (screen, error) {
	name, api := v.r.PathValue("id"), v.API.Management()
	accounts, err := api.ListServiceAccounts(v.ctx)
	if err != nil {
		return screen{}, err
	}
	if !slices.ContainsFunc(accounts, func(a *client.ServiceAccount) bool { return a.Name == name }) {
		return screen{}, missing("service account", name)
	}
	q := question{back: accountsLink, danger: true, typed: name}
	switch action := v.r.PathValue("action"); action {
	case "renew":
		q = question{title: "A new key for " + name, button: "Make the key", back: accountsLink, text: "Its earlier keys work until they expire or are revoked.", details: accountFields(v, false)}
		q.show = v.issuing(name, func(lifetime time.Duration) (client.IssuedKey, error) {
			return api.RenewServiceAccount(v.ctx, name, lifetime)
		})
	case "revoke":
		q.title, q.button, q.text = "Revoke a key of "+name+"?", "Revoke", "Whatever signs with the key `"+v.value("key")+"` is refused at once."
		q.do = func() (string, error) {
			return "Revoked the key.", v.API.RevokeServiceAccountKey(v.ctx, name, v.value("key"))
		}
	case "delete":
		q.title, q.button, q.text = "Delete "+name+"?", "Delete", "All of its keys end at once."
		q.do = func() (string, error) { return "Deleted " + name + ".", api.DestroyServiceAccount(v.ctx, name) }
	default:
		return screen{}, missing("action", action)
	}
	return v.ask(q)
}

func (v *visit) keyState(expires time.Time) state {
	switch left := expires.Sub(v.now); {
	case left <= 0:
		return state{ui.Idle, "Expired " + ago(v.now, expires)}
	case left < time.Minute:
		return state{ui.Warning, "Expires now"}
	default:
		return state{choose(left < 14*day, ui.Warning, ui.Good), "Expires " + ago(v.now, expires)}
	}
}

// secretLife is how long a browser has to follow the redirect to its secret.
const secretLife = time.Minute

// secret is something that cannot be looked up again, such as a new key.
type secret struct {
	title, text, value string
	back               ui.Link
}

// secretKey has the session in it, so the ID in the page's address is of no use to anyone else.
type secretKey struct{ session, id string }

// showOnce answers a post with a secret. It redirects, so that a reload does not post again.
func (v *visit) showOnce(made secret) screen {
	key := secretKey{v.who.Credential.ID, rand.Text()}
	waiting := &v.secrets // so that the timer does not keep the visit and its form
	waiting.Store(key, made)
	time.AfterFunc(secretLife, func() { waiting.Delete(key) })
	return screen{redirect: at("/shown", key.id)}
}

func secretPage(v *visit) (screen, error) {
	waiting, found := v.secrets.LoadAndDelete(secretKey{v.who.Credential.ID, v.r.PathValue("id")})
	if !found {
		return screen{title: "Shown once", status: http.StatusGone, body: secretGone()}, nil
	}
	made := waiting.(secret)
	return screen{title: made.title, body: secretView(made)}, nil
}
