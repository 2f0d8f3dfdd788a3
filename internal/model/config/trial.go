package config

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/model/version"
)

// proxyVariables are those that choose the proxy through which a machine dials Roost.
var proxyVariables = []string{"HTTPS_PROXY", "NO_PROXY", "https_proxy", "no_proxy"}

// SwapAPIURL returns a rendered config with another SideroLink URL. It reads no YAML, so it costs
// little however large the config is.
func SwapAPIURL(data []byte, from, to string) []byte {
	line := func(url string) []byte { return []byte("\napiUrl: " + inline(url) + "\n") }
	return bytes.Replace(data, line(from), line(to), 1)
}

// ChangedProxyVariables names the proxy variables that differ between two configs.
func ChangedProxyVariables(before, after []byte) ([]string, error) {
	mentioned := func(name string) bool {
		return bytes.Contains(before, []byte(name)) || bytes.Contains(after, []byte(name))
	}
	if !slices.ContainsFunc(proxyVariables, mentioned) {
		return nil, nil
	}
	old, current, err := parseChange(before, after)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(proxyVariables), func(name string) bool { return old.variable(name).equal(current.variable(name)) }), nil
}

// NextBoot is what decides a machine's variables at its next boot.
type NextBoot struct {
	Config     []byte
	KernelArgs []string
}

// WithVariables returns a config that sets these variables at once, to what they will be after
// the next boot. That takes an EnvironmentConfig, and so Talos 1.13: machine.env is read only at
// boot, and a variable that a config drops keeps its value until then.
func WithVariables(data []byte, names []string, next NextBoot) ([]byte, error) {
	target, err := parseDocuments(data)
	if err != nil {
		return nil, fmt.Errorf("reading the config to try: %w", err)
	}
	source, err := parseDocuments(next.Config)
	if err != nil {
		return nil, fmt.Errorf("reading the next boot's config: %w", err)
	}
	id := documentID{apiVersion: apiVersion, kind: "EnvironmentConfig"}
	if target.index(id) < 0 {
		target = append(target, mapping(fields{"apiVersion": text(id.apiVersion), "kind": text(id.kind)}))
	}
	at := target.index(id)
	for _, name := range names {
		setting := source.variable(name)
		if setting == nil {
			setting = text(variableAmong(next.KernelArgs, name))
		}
		target[at] = target[at].with(setting, "variables", name)
	}
	return target.encode(), nil
}

func (ds documents) variable(name string) *value {
	return cmp.Or(ds.get("EnvironmentConfig", "").at("variables", name), ds.main().at("machine", "env", name))
}

func variableAmong(kernelArgs []string, name string) (setting string) {
	for _, arg := range kernelArgs {
		if found, ok := strings.CutPrefix(arg, "talos.environment="+name+"="); ok {
			setting = found
		}
	}
	return setting
}

// ReliesOnTimeServers reports whether a machine that boots with this config needs one to answer.
// Without the time Talos starts neither etcd nor the kubelet, and a machine with no clock of its
// own cannot check Roost's certificate. A boot timeout and no servers say that it can do without.
func ReliesOnTimeServers(data []byte) (bool, error) {
	ds, err := parseDocuments(data)
	if err != nil {
		return false, fmt.Errorf("reading the config: %w", err)
	}
	section, document := ds.main().at("machine", "time"), ds.get("TimeSyncConfig", "")
	turnedOff := document.at("enabled") != nil && !document.at("enabled").isTrue()
	disabled := section.at("disabled").isTrue() || turnedOff
	bootTimeout, _ := time.ParseDuration(cmp.Or(document.at("bootTimeout"), section.at("bootTimeout")).str()) // none is zero
	stopsWaiting := bootTimeout > 0
	namesServers := !section.at("servers").blank() || !document.at("ntp").blank() || !document.at("ptp").blank()
	matters := namesServers || !stopsWaiting
	return !disabled && matters, nil
}

// LivePart returns after, with every key that this Talos refuses to change on a running machine
// kept as it is in before, so that Talos takes the result in try mode. If nothing is refused, it
// returns after itself.
func LivePart(before, after []byte, talos version.Version) ([]byte, error) {
	old, current, err := parseChange(before, after)
	if err != nil {
		return nil, err
	}
	wanted := current.main()
	if old.main() == nil || wanted == nil {
		return after, nil
	}
	main := keepRefused(old.main(), wanted, talos)
	if main == wanted {
		return after, nil
	}
	current[current.index(documentID{})] = main
	for _, s := range successors {
		if !main.at(s.key...).equal(wanted.at(s.key...)) {
			current = s.keep(old, current)
		}
	}
	return current.encode(), nil
}

// successor is a kind of document that Talos refuses beside a key which cannot change live. While
// the key is kept as it was, the documents must be too, with the other key that they exclude.
type successor struct {
	key, otherKey []string
	kind          string
}

var successors = []successor{
	{key: stableHostnamePath, otherKey: hostnamePath, kind: "HostnameConfig"},
	{key: []string{"machine", "systemDiskEncryption"}, kind: "VolumeConfig"},
}

func (s successor) keep(old, current documents) documents {
	if at := current.index(documentID{}); s.otherKey != nil {
		current[at] = current[at].with(old.main().at(s.otherKey...), s.otherKey...)
	}
	current = slices.DeleteFunc(current, func(body *value) bool { return identify(body).kind == s.kind })
	for _, body := range old {
		if identify(body).kind == s.kind {
			current = append(current, body)
		}
	}
	return current
}

// keepRefused returns the main document after, with each refused key as it is in before.
func keepRefused(before, after *value, talos version.Version) *value {
	effects, kept := effectsOn(talos), after
	differences(before, after, nil, func(path []string) {
		if effects.at(documentID{}, path).refusedBy(talos) {
			kept = kept.with(before.at(path...), path...)
		}
	})
	if kept == after {
		return after
	}
	// That may have left a section empty, which Talos tells from an absent one.
	return keepRefused(before, kept, talos)
}
