package store

// Home is how machines reached Roost at its last start.
type Home struct {
	URL       string `json:"url"`
	TrustRoot string `json:"trustRoot,omitempty"`
}

// Homes has one row, under InstallationID.
var Homes = jsonTable[Home]("home", nil)
