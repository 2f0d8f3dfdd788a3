package store

import (
	"encoding/json"
	"errors"
	"fmt"
)

// FormatVersion is the newest layout of stored data that this Roost reads, and the one it writes.
// Any change to what a released Roost stores needs the next number, a new field too: the older
// program would drop it in silence.
const FormatVersion = 3

const (
	formatKey = "format"
	rowPrefix = "rows/"
	// LogPrefix starts the keys of the log. It sorts after every other key, so that the rest can
	// be loaded without it.
	LogPrefix = "timeline/"
)

// Errors of Open.
var (
	ErrWrongKey    = errors.New("wrong master key")
	ErrNewerFormat = errors.New("the data was written by a newer Roost")
	errNoFormat    = fmt.Errorf("%w: it has data but no readable format version", ErrDamaged)
)

// format is the one entry that is not encrypted, so that a refusal can name its cause.
type format struct {
	Version int    `json:"version"`
	KeyID   string `json:"keyID"`
	// Rekeying means that some entries may still be under a former key.
	Rekeying bool `json:"rekeying,omitempty"`
	// MigratingFrom is the format that the rows are still in, while a migration is being staged.
	MigratingFrom int `json:"migratingFrom,omitempty"`
}

func (f format) entry() Entry {
	value, _ := json.Marshal(f) // these fields always encode
	return Entry{Key: formatKey, Value: value}
}

// CheckFormat refuses data of a format that this Roost does not know.
func CheckFormat(version int) error {
	if version > FormatVersion {
		return fmt.Errorf("%w: it has format %d and this Roost reads up to %d; run the newer Roost (nothing was changed)",
			ErrNewerFormat, version, FormatVersion)
	}
	return nil
}

func parseFormat(entry Entry, keys Keys) (*format, error) {
	var stamp format
	if json.Unmarshal(entry.Value, &stamp) != nil {
		return nil, errNoFormat
	}
	if err := CheckFormat(stamp.Version); err != nil {
		return nil, err
	}
	_, err := keys.Find(stamp.KeyID)
	return &stamp, err
}
