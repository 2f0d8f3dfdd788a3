package config

import (
	"slices"

	"github.com/roostmetal/roost/internal/model/version"
)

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
