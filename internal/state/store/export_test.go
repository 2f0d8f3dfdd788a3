package store

import "reflect"

// SchematicsOfFormat1 lets a test write what format 1 had.
var SchematicsOfFormat1 = schematicsOfFormat1

// RowTypes returns the type of each decision table's rows, by its name.
func RowTypes() map[string]reflect.Type {
	types := map[string]reflect.Type{}
	for name, t := range decisionTables {
		row, _ := t.unmarshal([]byte("null"))
		types[name] = reflect.TypeOf(row)
	}
	return types
}

// MarkInstalledDisks is the step of format 2 that concerns disks.
var MarkInstalledDisks = markInstalledDisks

// MigrateGrants runs the steps of format 2 that concern the AccessPolicy.
func MigrateGrants(tx *Tx) error {
	recordGrantedNames(tx)
	separateAccountTwins(tx)
	return nil
}
