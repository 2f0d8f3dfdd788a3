package config

import "slices"

// LockedToState returns the IDs of the volumes that nothing opens once STATE is wiped, since each
// of their keys is salted with something in it.
func LockedToState(data []byte) (ids []string) {
	ds, err := parseDocuments(data)
	if err != nil {
		return nil
	}
	for _, body := range ds {
		id := identify(body)
		prefix, isVolume := volumePrefixes[id.kind]
		keys := body.at("encryption", "keys").elements()
		unlocked := func(key *value) bool { return !key.at("lockToState").isTrue() }
		if isVolume && len(keys) > 0 && !slices.ContainsFunc(keys, unlocked) {
			ids = append(ids, prefix+id.name)
		}
	}
	return ids
}
