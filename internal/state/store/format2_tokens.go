package store

import "github.com/roostmetal/roost/client/resource"

// giveHomeTokens prepares for installers without a join token. Members keep what they have, and the
// join tokens that their installers hold count as exposed.
func giveHomeTokens(tx *Tx) {
	installation := Installations.Get(tx, InstallationID)
	if installation == nil {
		return
	}
	homeToken := installation.HomeToken()
	for _, stored := range Machines.All(tx) {
		machine := *stored
		machine.Origin.HomeToken = homeToken
		Machines.Put(tx, machine.ID, &machine)

		member := Members.Get(tx, machine.ID)
		if member == nil || !member.Touched {
			continue
		}
		next := *member
		next.HoldsJoinToken = true
		Members.Put(tx, machine.ID, &next)

		token := machine.JoinToken
		bootsImportedImage := member.Imported != nil && member.Imported.Schematic == member.Installer
		admitsOthers := Resources(resource.JoinTokens.Type).Get(tx, token) != nil
		if admitsOthers && !bootsImportedImage && ExposedTokens.Get(tx, token) == nil {
			ExposedTokens.Put(tx, token, &machine.ID)
		}
	}
}
