package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/omniconfig"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/app/cli/configfile"
)

// person is who the omniconfig says is calling.
type person struct {
	client.Person
	endpoint, keyFile string
}

var notInFileNames = strings.NewReplacer("/", "_", `\`, "_", ":", "_")

// person finds the server and the identity, and loads the key of their last login.
func (a *app) person() (*person, error) {
	endpoint := client.ReadEnvironment(a.getenv).Endpoint
	name, context, err := a.chooseContext(endpoint)
	switch none := errors.Is(err, client.ErrNoEndpoint); {
	case none && endpoint == "":
		return nil, orSignIn(err)
	case none, err == nil && context.Auth.SideroV1.Identity == "":
		return nil, orSignIn(client.ErrNoCredentials)
	case err != nil:
		return nil, err
	}
	return a.personAt(name, context, cmp.Or(endpoint, context.URL))
}

func (a *app) personAt(name string, context *omniconfig.Context, endpoint string) (*person, error) {
	// A signature does not name its server, so another one could replay it: each gets its own key.
	if !sameServer(context.URL, endpoint) {
		name = strings.TrimPrefix(endpoint, "https://")
	}
	dir := cmp.Or(a.getenv("SIDEROV1_KEYS_DIR"), a.keysDir)
	if home := a.home(); dir == "" && home == "" {
		return nil, errors.New("there is no home directory to keep your key in; set HOME or SIDEROV1_KEYS_DIR")
	} else if dir == "" {
		dir = filepath.Join(home, ".talos", "keys")
	}
	email := context.Auth.SideroV1.Identity
	who := &person{endpoint: endpoint, keyFile: filepath.Join(dir, notInFileNames.Replace(name+"-"+email)+".pgp")}
	who.Person = client.Person{Email: email, Show: a.showLogin, Save: func(key *siderov1.Key) {
		who.Key = key
		armored, err := key.ArmoredPrivate()
		if err == nil {
			err = configfile.Write(who.keyFile, []byte(armored))
		}
		if err != nil {
			a.warnf("the next command will have to sign in again: %v", err)
		}
	}}
	armored, err := os.ReadFile(who.keyFile)
	if err == nil {
		who.Key, err = siderov1.ParsePrivateKey(string(armored))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		a.warnf("the key in %s cannot be used, and a login will replace it: %v", who.keyFile, err)
	}
	return who, nil
}

// showLogin prints the URL, and opens it with $BROWSER, or on a terminal with the system's browser.
func (a *app) showLogin(url string) {
	a.notef("To sign in, open this link and confirm:\n\n  %s\n", url)
	command := strings.Fields(a.getenv("BROWSER"))
	if len(command) == 0 && a.stderr.Size != nil {
		command = a.systemBrowser()
	}
	if len(command) == 0 || command[0] == "echo" {
		return
	}
	browser := exec.Command(command[0], append(command[1:], url)...)
	if err := browser.Start(); err != nil {
		a.warnf("no browser was opened: %v", err)
		return
	}
	go func() { _ = browser.Wait() }() // the link is on the screen, whatever becomes of the browser
}

func (a *app) systemBrowser() []string {
	switch {
	case runtime.GOOS == "darwin":
		return []string{"open"}
	case runtime.GOOS == "windows":
		return []string{"rundll32", "url.dll,FileProtocolHandler"}
	case a.getenv("DISPLAY") != "" || a.getenv("WAYLAND_DISPLAY") != "":
		return []string{"xdg-open"}
	}
	return nil
}

func (a *app) loginCommand() *cobra.Command {
	var url, email string
	cmd := &cobra.Command{
		Use: "login", Short: "Sign in as a person, in a browser", Args: arguments(0, 0),
		Long: `Sign in as a person, in a browser. Any other command does so too when it has to.

With --url, the server and the identity are saved in the omniconfig, as the
context that --context names or else one named after the server's host.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			find := a.person
			if (url == "") != (email == "") {
				return errors.New("--url and --identity go together; give both, or neither to use the current context")
			}
			context := &omniconfig.Context{URL: url, Auth: omniconfig.Auth{SideroV1: omniconfig.SideroV1{Identity: email}}}
			name, _, err := client.ParseEndpoint(url)
			if name = cmp.Or(a.context, strings.TrimSuffix(name, ":443")); url != "" && err != nil {
				return err
			} else if url != "" {
				find = func() (*person, error) { return a.personAt(name, context, url) }
			}
			who, err := find()
			if err != nil {
				return err
			}
			// The saved key may be that of the server which the context named before.
			who.Key = nil
			if err := a.signIn(cmd, who); err != nil || url == "" {
				return err
			}
			return a.updateOmniconfig(func(config *omniconfig.Config) error {
				config.Context, config.Contexts[name] = name, context
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&url, "url", "", "URL of the server")
	cmd.Flags().StringVar(&email, "identity", "", "your e-mail address")
	return cmd
}

func (a *app) signIn(cmd *cobra.Command, who *person) error {
	c, err := a.connectAs(who)
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err := c.Management().Omniconfig(cmd.Context()); err != nil {
		return err
	}
	if client.ReadEnvironment(a.getenv).ServiceAccountKey != "" {
		a.warnf("other commands act as a service account for as long as OMNI_SERVICE_ACCOUNT_KEY is set")
	}
	return a.printf("signed in to %s as %s, until %s\n", who.endpoint, who.Email, who.Key.Public().Expires().Format(time.RFC3339))
}

func (a *app) logoutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "logout", Short: "Revoke this computer's personal key, and delete it", Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			who, err := a.person()
			if err != nil {
				return err
			}
			if who.Show = nil; who.Key == nil {
				return a.printf("%s is not signed in\n", who.Email)
			}
			c, err := a.connectAs(who)
			if err != nil {
				return err
			}
			defer c.Close()
			if err := c.Users().RevokeKey(cmd.Context(), who.Key.Fingerprint()); err != nil && !client.IsUnauthenticated(err) {
				return fmt.Errorf("the key was neither revoked nor deleted: %w", err)
			}
			if err := os.Remove(who.keyFile); err != nil {
				return err
			}
			return a.printf("signed %s out of %s\n", who.Email, who.endpoint)
		},
	}
}
