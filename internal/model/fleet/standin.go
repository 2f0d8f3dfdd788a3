package fleet

import (
	"github.com/google/uuid"

	"github.com/roostmetal/roost/internal/model/config"
)

// standInNamespace is in the META of machines, through the UUIDs made from it. It never changes.
var standInNamespace = uuid.MustParse("8f6b1c0e-52d7-4a39-9c14-7be03a5d26f8")

// StandInUUID returns the UUID that a machine is given, in META, if its ID is too uniform for a
// disk key that it needs. For any other ID it returns the ID. The machine keeps its ID in Roost.
//
// It is derived and not stored, so that a backup from before the install knows the machine too.
func StandInUUID(id string) string {
	for config.TooUniformForNodeID(id) {
		id = uuid.NewSHA1(standInNamespace, []byte(id)).String()
	}
	return id
}

// GoesBy reports whether the machine may state this UUID.
func (m *Machine) GoesBy(stated string) bool {
	return stated == m.ID || stated == m.FirmwareUUID || stated == StandInUUID(m.ID)
}
