package store

import "github.com/roostmetal/roost/internal/model/fleet"

// DiskConsents are by machine.
var DiskConsents = jsonTable[fleet.DiskConsent]("disk-consents", nil)
