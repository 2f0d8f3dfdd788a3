package joinargs

import (
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpproxy"

	"github.com/roostmetal/roost/internal/model/fleet"
)

const tokenParameter = "jointoken="

var tokenInURL = regexp.MustCompile(tokenParameter + `[\w.%+~=/-]+`)

// Public returns an origin that is fit for a member's installer and config. The installer is no
// secret: its ID is on the Node, the factory tells anyone what it holds, and every pod reads the
// command line. So the home token takes the place of each join token, and a password that the
// machine does not need in order to come home moves to its config.
func Public(origin fleet.Origin) fleet.Origin {
	if origin.HomeToken == "" {
		return origin
	}
	moved := SpareSecrets(origin)
	var args []string
	for _, arg := range origin.KernelArgs {
		switch name := key(arg); {
		case slices.Contains(moved, arg):
		case name == argInline || name == argEarly:
			args = append(args, name+"="+withPackedToken(strings.TrimPrefix(arg, name+"="), origin.HomeToken))
		default:
			args = append(args, withToken(arg, origin.HomeToken))
		}
	}
	origin.KernelArgs = args
	origin.Schematic.YAML = withToken(origin.Schematic.YAML, origin.HomeToken) // for its embedded config
	if len(moved) > 0 {
		origin.Documents = strings.TrimSuffix(environmentPatch(moved)+"---\n"+origin.Documents, "---\n")
	}
	return origin
}

// TokensIn returns the join tokens that a command line or a schematic shows.
func TokensIn(text string) (tokens []string) {
	for _, match := range tokenInURL.FindAllString(text, -1) {
		tokens = append(tokens, strings.TrimPrefix(match, tokenParameter))
	}
	return tokens
}

func withToken(text, token string) string {
	return tokenInURL.ReplaceAllLiteralString(text, tokenParameter+token)
}

// repacked spares each plan the unpacking of the few inline configs that a fleet has.
var repacked, _ = lru.New[[2]string, string](1024) // fails only for a size below 1

func withPackedToken(packed, token string) string {
	result, known := repacked.Get([2]string{packed, token})
	if known {
		return result
	}
	result = packed
	if config := string(unpack(packed)); withToken(config, token) != config {
		result = pack(withToken(config, token))
	}
	repacked.Add([2]string{packed, token}, result)
	return result
}

// SpareSecrets returns the arguments that give a proxy's password to Talos, and that the machine
// comes home without. A reset wipes the config and META holds no variables, so the proxy that
// leads to Roost must stay on the command line.
func SpareSecrets(origin fleet.Origin) (spare []string) {
	for _, arg := range origin.KernelArgs {
		name, value, _ := strings.Cut(strings.TrimPrefix(arg, argEnvironment+"="), "=")
		name = strings.ToLower(name)
		isSecret := key(arg) == argEnvironment && strings.HasSuffix(name, "_proxy") && strings.Contains(value, "@")
		if !isSecret {
			continue
		}
		// Talos fetches talos.config before it has a config, and through these proxies.
		fetchesConfig := strings.Contains(origin.Schematic.YAML, "talos.config=")
		offTheWayHome := name != "https_proxy" || bypassesProxy(origin.KernelArgs)
		if !fetchesConfig && offTheWayHome {
			spare = append(spare, arg)
		}
	}
	return spare
}

// bypassesProxy reports whether Talos is sure to dial Roost directly. It asks no_proxy about the
// address that Roost's name resolves to, so an entry for the name settles nothing.
func bypassesProxy(args []string) bool {
	home, noProxy := parseURL(APIURL(args)), variable(args, "no_proxy")
	_, err := netip.ParseAddr(home.Hostname())
	if addressKnown := err == nil || home.Hostname() == "localhost"; !addressKnown {
		return slices.Contains(strings.Split(noProxy, ","), "*")
	}
	settings := httpproxy.Config{HTTPSProxy: "http://proxy:1", NoProxy: noProxy}
	proxy, err := settings.ProxyFunc()(&url.URL{Scheme: "https", Host: home.Host})
	return err == nil && proxy == nil
}

// environmentPatch returns the config that sets what talos.environment arguments do.
func environmentPatch(args []string) string {
	var patch struct {
		Machine struct{ Env map[string]string }
	}
	patch.Machine.Env = map[string]string{}
	for _, arg := range args {
		name, value, _ := strings.Cut(strings.TrimPrefix(arg, argEnvironment+"="), "=")
		patch.Machine.Env[name] = value
	}
	text, _ := yaml.Marshal(patch) // a map of strings always encodes
	return string(text)
}

// WithoutLink returns an origin that keeps a machine's network settings, and no longer leads to Roost.
func WithoutLink(origin fleet.Origin) fleet.Origin {
	origin.KernelArgs = slices.DeleteFunc(slices.Clone(origin.KernelArgs), func(arg string) bool {
		onlyForLink := key(arg) == argInline && origin.Documents == ""
		return slices.Contains(linkArgs, key(arg)) || onlyForLink
	})
	origin.TrustRoot = ""
	return origin
}
