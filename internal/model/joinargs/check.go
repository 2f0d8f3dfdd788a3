package joinargs

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Check looks in a whole command line, less Talos's own arguments, for what would keep a machine
// from joining or from becoming ready. An error is certain to; a warning depends on the network.
// Each names its fix, and none repeats a token or a password.
func Check(args []string) (warnings []string, err error) {
	args = strings.Fields(strings.Join(args, " "))
	if err := refuse(args); err != nil {
		return nil, err
	}
	api := parseURL(APIURL(args))
	if _, err := netip.ParseAddr(api.Hostname()); err == nil {
		warnings = append(warnings, fmt.Sprintf("machines will know Roost only as %s, and are lost if that address changes; "+
			"advertise a DNS name instead", api.Hostname()))
	}
	if find(args, argEarly) != "" && find(args, argInline) != "" {
		warnings = append(warnings, "Talos drops the documents in "+argEarly+" when it reads "+argInline+
			"; give media your documents with --embedded-machine-config-file")
	}
	if !HasProxy(args) {
		if variable(args, "http_proxy") != "" {
			warnings = append(warnings, "http_proxy has no effect on the link to Roost; set talos.environment=https_proxy=URL, or use --proxy")
		}
		return warnings, nil
	}
	bypass := strings.Split(variable(args, "no_proxy"), ",")
	if !bypasses(bypass, netip.MustParsePrefix(overlayPrefix)) {
		warnings = append(warnings, "no_proxy lacks the overlay prefix, so traffic inside the link would go to the proxy; add "+
			overlayPrefix+", or use --proxy")
	}
	if !bypasses(bypass, netip.MustParsePrefix(anyAddress+"/32")) {
		warnings = append(warnings, "no_proxy lacks "+anyAddress+", so Talos's services would call each other through the proxy; add it, or use --proxy")
	}
	if !slices.ContainsFunc(bypass, mayBeMachines) {
		warnings = append(warnings, "no_proxy has no subnet for the machines' own addresses, so a control plane would not become ready; "+
			"add their subnets, or use --proxy with --machine-subnets")
	}
	if tunnel := api.Query().Get("grpc_tunnel"); api.Host != "" && tunnel != "true" && tunnel != "y" {
		warnings = append(warnings, "a proxy cannot carry WireGuard's UDP; unless the site lets UDP out, turn on the gRPC tunnel "+
			"(--use-siderolink-grpc-tunnel for media, --use-grpc-tunnel for a join configuration)")
	}
	return warnings, nil
}

func refuse(args []string) error {
	count := func(name string) int {
		return len(slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return key(arg) != name }))
	}
	if count(argAPI) > 1 {
		return errors.New("there is a second " + argAPI + " argument, and Talos reads only one; remove it, and choose the tunnel with " +
			"--use-siderolink-grpc-tunnel for media or --use-grpc-tunnel for a join configuration")
	}
	if count(argInline) > 1 {
		return errors.New("there is a second " + argInline + " argument, which would corrupt the one with Roost's certificate authority; " +
			"give media your documents with --embedded-machine-config-file")
	}
	if excess := Excess(args); excess > 0 {
		return fmt.Errorf("the kernel command line is %d bytes too long with Talos's own arguments, and the kernel would cut it off; "+
			"use fewer or shorter arguments", excess)
	}
	if proxy := variable(args, "https_proxy"); proxy != "" {
		if _, err := parseProxy(proxy); err != nil {
			return fmt.Errorf("https_proxy: %w", err)
		}
	}
	// Only plain HTTP uses this one, and that has a default port.
	if proxy := variable(args, "http_proxy"); proxy != "" {
		if _, err := parseProxy(proxy); err != nil && !errors.Is(err, errNoPort) {
			return fmt.Errorf("http_proxy: %w", err)
		}
	}
	return nil
}

// bypasses reports whether one entry of no_proxy covers all of a prefix, on every port.
func bypasses(entries []string, want netip.Prefix) bool {
	return slices.ContainsFunc(entries, func(entry string) bool {
		prefix, ok := prefixOf(entry)
		covers := ok && prefix.Bits() <= want.Bits() && prefix.Contains(want.Addr())
		return entry == "*" || covers
	})
}

// mayBeMachines reports whether an entry of no_proxy could hold a machine's address.
func mayBeMachines(entry string) bool {
	prefix, ok := prefixOf(entry)
	unknownNetwork := ok && !prefix.Addr().IsLoopback() && !slices.Contains(bypassMachine, entry) && !slices.Contains(bypassCluster, entry)
	return entry == "*" || unknownNetwork
}

func prefixOf(entry string) (netip.Prefix, bool) {
	if address, err := netip.ParseAddr(entry); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(entry)
	return prefix, err == nil
}
