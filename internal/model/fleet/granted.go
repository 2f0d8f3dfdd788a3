package fleet

// GrantedNames has each name that the AccessPolicy has ever given to a user, a service account or
// a cluster. It outlives both them and the policy. An address is in lower case, and only an address
// holds an @.
type GrantedNames map[string]NameState

// NameState says whether a name's grants are in force. It is empty until the name has a holder.
type NameState string

const (
	// NameHeld means that the grants went to the name's present or last holder.
	NameHeld NameState = "held"
	// NameLapsed means that the name has passed to another since. Its grants count for nothing.
	NameLapsed NameState = "lapsed"
)
