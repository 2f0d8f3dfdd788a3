package store

import "github.com/roostmetal/roost/internal/model/fleet"

// GrantedNamesID is the one row of GrantedNames.
const GrantedNamesID = "all"

// GrantedNames is one row, so that an open call sees at a glance whether any name has changed.
var GrantedNames = jsonTable[fleet.GrantedNames]("granted-names", nil)
