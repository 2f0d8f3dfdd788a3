package store

import "strings"

// schematicsOfFormat1 has a recipe's IDs in one string, separated by spaces.
var schematicsOfFormat1 = jsonTable[string]("schematics", nil)

func listSchematicIDs(tx *Tx) {
	for _, key := range schematicsOfFormat1.IDs(tx) {
		Schematics.Put(tx, key, new(strings.Fields(*schematicsOfFormat1.Get(tx, key))))
		schematicsOfFormat1.Delete(tx, key)
	}
}
