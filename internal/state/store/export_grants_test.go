package store

// MigrateGrants runs the steps of format 2 that concern the AccessPolicy.
func MigrateGrants(tx *Tx) error {
	recordGrantedNames(tx)
	separateAccountTwins(tx)
	return nil
}
