package fleet

import (
	"strconv"

	"github.com/roostmetal/roost/internal/model/version"
)

// Recipe says what an installer image must hold.
type Recipe struct {
	// Base is the schematic that the machine first booted, whose overlay and options are kept.
	Base       Schematic
	KernelArgs []string
	// Extensions replace the base's, unless they are nil.
	Extensions []string
	Platform   string
	SecureBoot bool
	Talos      version.Version
}

// Key is equal for recipes that make the same schematic for the same Talos.
func (r Recipe) Key() string {
	return HashStrings([]string{r.Base.ID, r.Talos.String(), strconv.FormatBool(r.Extensions == nil)}, r.KernelArgs, r.Extensions)
}

// Installer is what the image factory made of a Recipe. Without an Image it is not registered yet.
type Installer struct {
	Schematic string
	Image     string
	Recipe    Recipe
	// Former has the installers that the factory once gave for this recipe, under other IDs.
	Former []Installer
	// Error is why the last try to register it failed.
	Error string
}
