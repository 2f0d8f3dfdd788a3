package config

import (
	"fmt"

	"github.com/roostmetal/roost/internal/talos/version"
)

// LivePart returns after, with every key that this Talos refuses to change on a running machine
// kept as it is in before, so that Talos takes the result in try mode. If nothing is refused, it
// returns after itself.
func LivePart(before, after []byte, talos version.Version) ([]byte, error) {
	old, err := parseDocuments(before)
	if err != nil {
		return nil, fmt.Errorf("reading the running config: %w", err)
	}
	current, err := parseDocuments(after)
	if err != nil {
		return nil, fmt.Errorf("reading the new config: %w", err)
	}
	oldAt, at := old.index(documentID{}), current.index(documentID{})
	if oldAt < 0 || at < 0 || talos.AtLeast(1, 14) {
		return after, nil
	}

	oldMain, main := old[oldAt], current[at]
	differences(oldMain, current[at], nil, func(path []string) {
		if !needsReboot(path) {
			return
		}
		// Talos tells an absent section from an empty one, so the whole section goes back.
		depth := 2
		if hasPrefix(path, "machine", "features") {
			depth = 3
		}
		section := path[:min(len(path), depth)]
		main = main.with(oldMain.at(section...), section...)
	})
	if main == current[at] {
		return after, nil
	}
	current[at] = main
	return current.encode(), nil
}
