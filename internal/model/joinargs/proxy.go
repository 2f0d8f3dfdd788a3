package joinargs

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	argEnvironment = "talos.environment"

	// overlayPrefix holds Roost's address and every machine's inside the link.
	overlayPrefix = "fdae:41e4:649b:9303::/64"
	// anyAddress is how Talos's services dial each other.
	anyAddress = "0.0.0.0"

	proxyForm = "write it as http://USER:PASSWORD@HOST:PORT, with special characters in the password percent-encoded"
)

// Destinations that no proxy can reach: the machine itself, and a cluster with Talos's default
// pod subnet, service subnet and domain.
var (
	bypassMachine = []string{overlayPrefix, anyAddress, "localhost", "127.0.0.0/8", "::1"}
	bypassCluster = []string{"10.244.0.0/16", "10.96.0.0/12", ".svc", ".cluster.local"}
)

var errNoPort = errors.New("the proxy's URL needs a port, since Talos supplies none; add one, such as :3128")

// ProxyArgs returns the arguments that send a machine's outside traffic, and nothing else, through
// a proxy. The subnets are those from which machines get their addresses. Errors never repeat the URL.
func ProxyArgs(proxyURL string, machineSubnets []string) ([]string, error) {
	if proxyURL == "" && len(machineSubnets) > 0 {
		return nil, errors.New("machine subnets only say what bypasses a proxy; give the proxy too")
	}
	proxy, err := parseProxy(proxyURL)
	if err != nil {
		return nil, err
	}
	bypass := slices.Clone(bypassMachine)
	for _, text := range machineSubnets {
		subnet, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, errors.New("a machine subnet is not in CIDR form; write it as 192.168.1.0/24 or 2001:db8::/64")
		}
		if subnet.Bits() == 0 {
			return nil, fmt.Errorf("with the machine subnet %s every address would bypass the proxy; name the machines' own subnets", subnet)
		}
		bypass = append(bypass, subnet.Masked().String())
	}
	return []string{argEnvironment + "=https_proxy=" + proxy.String(), noProxyArg(append(bypass, bypassCluster...))}, nil
}

// WithProxy returns arguments with their https_proxy replaced as by ProxyArgs. What their own
// no_proxy lists is kept.
func WithProxy(args []string, proxyURL string, machineSubnets []string) ([]string, error) {
	derived, err := ProxyArgs(proxyURL, machineSubnets)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(slices.Clone(args), func(arg string) bool {
		arg = strings.ToLower(arg)
		return strings.HasPrefix(arg, argEnvironment+"=https_proxy=") || strings.HasPrefix(arg, argEnvironment+"=no_proxy=")
	})
	bypass := strings.Split(variable(derived, "no_proxy")+","+variable(args, "no_proxy"), ",")
	return append(others, derived[0], noProxyArg(bypass)), nil
}

// HasProxy reports whether arguments set https_proxy.
func HasProxy(args []string) bool { return variable(args, "https_proxy") != "" }

func noProxyArg(entries []string) string {
	var unique []string
	for _, entry := range entries {
		if entry != "" && !slices.Contains(unique, entry) {
			unique = append(unique, entry)
		}
	}
	return argEnvironment + "=no_proxy=" + strings.Join(unique, ",")
}

// parseProxy returns a proxy's URL in a form that fits in one kernel argument.
func parseProxy(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	// An unescaped "/", "?" or "#" makes the start of a password look like a host and port.
	proxy, err := url.Parse(text)
	if err != nil || proxy.Hostname() == "" || strings.Trim(proxy.Path, "/")+proxy.RawQuery+proxy.Fragment != "" || strings.ContainsFunc(proxy.Host, splitsArgument) {
		return nil, errors.New("the proxy is not a URL with a host and a port; " + proxyForm)
	}
	if !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) {
		return nil, errors.New("the proxy's URL must start with http://, https:// or socks5://")
	}
	if port, err := strconv.ParseUint(proxy.Port(), 10, 16); err != nil || port == 0 {
		return nil, errNoPort
	}
	return &url.URL{Scheme: proxy.Scheme, User: proxy.User, Host: proxy.Host}, nil
}

func splitsArgument(r rune) bool { return r == '"' || unicode.IsSpace(r) }

// variable returns a proxy variable as Go reads it: the last value, and upper case before lower.
func variable(args []string, name string) string {
	for _, spelling := range []string{strings.ToUpper(name), name} {
		for _, arg := range slices.Backward(args) {
			if value, ok := strings.CutPrefix(arg, argEnvironment+"="+spelling+"="); ok {
				if value != "" {
					return value
				}
				break
			}
		}
	}
	return ""
}
