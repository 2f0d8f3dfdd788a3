package bmc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/stmcginnis/gofish"
	"github.com/stmcginnis/gofish/common"
	"github.com/stmcginnis/gofish/redfish"

	"github.com/roostmetal/roost/internal/model/bmcconfig"
)

// system has the few fields that are needed of a ComputerSystem. gofish's own models fail on any
// field whose type a vendor got wrong, and fetch collections in parallel and without bound.
type system struct {
	UUID, SerialNumber, SKU, Manufacturer, Model, BiosVersion string

	PowerState    redfish.PowerState
	Boot          bootOverride
	MemorySummary struct{ TotalSystemMemoryGiB float64 }
	Settings      struct{ SettingsObject common.Link } `json:"@Redfish.Settings"`
	Links         struct{ ManagedBy common.Links }
	Actions       struct {
		Reset struct {
			Target string
			Types  []redfish.ResetType `json:"ResetType@Redfish.AllowableValues"`
		} `json:"#ComputerSystem.Reset"`
	}

	EthernetInterfaces, Processors, Storage, SimpleStorage, VirtualMedia common.Link
}

type bootOverride struct {
	Enabled redfish.BootSourceOverrideEnabled  `json:"BootSourceOverrideEnabled"`
	Target  redfish.BootSourceOverrideTarget   `json:"BootSourceOverrideTarget"`
	Targets []redfish.BootSourceOverrideTarget `json:"BootSourceOverrideTarget@Redfish.AllowableValues,omitempty"`
}

var redfishDevices = map[Device]redfish.BootSourceOverrideTarget{
	Network: redfish.PxeBootSourceOverrideTarget, CD: redfish.CdBootSourceOverrideTarget,
}

// redfishSession signs each request with Basic authentication: a BMC has few sessions, and those
// that a crash leaves behind would lock everyone out.
type redfishSession struct {
	target bmcconfig.Target
	guard  *guard
	api    *gofish.APIClient
	path   string
	system system
	// image is kept out of errors.
	image string
}

func openRedfish(ctx context.Context, t bmcconfig.Target) (session, error) {
	s := &redfishSession{target: t, guard: newGuard(t)}
	var err error
	s.api, err = gofish.ConnectContext(ctx, gofish.ClientConfig{
		Endpoint: s.guard.origin.String(), Username: t.Username, Password: t.Password, BasicAuth: true,
		HTTPClient: &http.Client{Transport: s.guard, Timeout: requestTime},
	})
	if err = s.explain(http.MethodGet, common.DefaultServiceRoot, err); err == nil {
		err = s.findSystem()
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *redfishSession) close() { s.guard.transport.CloseIdleConnections() }

// read fetches a resource and its ETag. A field of the wrong type is left empty.
func read[T any](s *redfishSession, path string) (resource T, etag string, err error) {
	response, err := s.api.Get(path)
	if err == nil {
		defer response.Body.Close()
		etag, err = response.Header.Get("ETag"), json.NewDecoder(response.Body).Decode(&resource)
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
			err = nil
		}
	}
	return resource, etag, s.explain(http.MethodGet, path, err)
}

// members returns the paths in a collection, from all of its pages.
func (s *redfishSession) members(collection common.Link) (paths []string, err error) {
	for next := collection.String(); next != ""; {
		page, _, err := read[common.Collection](s, next)
		if err != nil {
			return nil, err
		}
		if paths, next = append(paths, page.ItemLinks...), page.MembersNextLink; len(paths) > maxRequests {
			return nil, fmt.Errorf("%s has over %d members", tidy(collection.String()), maxRequests)
		}
	}
	return paths, nil
}

// each reads a collection's members in order. BMCs list some that they then do not have.
func each[T any](s *redfishSession, collection common.Link, use func(path string, member T) error) error {
	paths, err := s.members(collection)
	if statusOf(err) == http.StatusNotFound {
		return nil
	} else if err != nil {
		return err
	}
	return eachOf(s, paths, use)
}

func eachOf[T any](s *redfishSession, paths []string, use func(path string, member T) error) error {
	for _, path := range paths {
		member, _, err := read[T](s, path)
		if statusOf(err) == http.StatusNotFound {
			continue
		} else if err == nil {
			err = use(path, member)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// findSystem never guesses among several: the wrong one would be another host.
func (s *redfishSession) findSystem() (err error) {
	var missing error
	if s.path = s.target.At.System; s.path != "" {
		if s.system, _, missing = read[system](s, s.path); statusOf(missing) != http.StatusNotFound {
			return missing
		}
	}
	paths, err := s.members(bmcconfig.SystemsPath)
	switch {
	case err != nil:
		return err
	case len(paths) == 0:
		return errors.New("it lists no systems; check that the address is of a host's BMC, not of an enclosure")
	case missing != nil:
		return fmt.Errorf("it has no system %s; end the address with one of %s", s.path, tidy(strings.Join(paths, ", ")))
	case len(paths) == 1:
		s.path = paths[0]
		s.system, _, err = read[system](s, s.path)
		return err
	}
	matches, why := 0, ""
	if s.target.BootMAC != "" {
		err = eachOf(s, paths, func(path string, candidate system) error {
			macs, err := s.macs(candidate)
			if slices.Contains(macs, s.target.BootMAC) {
				s.path, s.system, matches = path, candidate, matches+1
			}
			return err
		})
		why = fmt.Sprintf(", and %d have the boot MAC %s", matches, s.target.BootMAC)
	}
	if err != nil || matches == 1 {
		return err
	}
	return fmt.Errorf("it has %d systems%s; end the address with one of %s", len(paths), why, tidy(strings.Join(paths, ", ")))
}

// write sends a PATCH to a resource, or a POST to one of its actions. Vendors differ on If-Match:
// some need it, some refuse their own weak ETags, and some refuse any on an action. A failed
// precondition has changed nothing, so each form is tried in turn, with a fresh ETag.
func (s *redfishSession) write(method, path, resource string, body any) (err error) {
	asGiven := func(etag string) string { return etag }
	forms := []func(string) string{asGiven, asGiven, func(etag string) string { return strings.TrimPrefix(etag, "W/") }, func(string) string { return "*" }}
	send := s.api.PatchWithHeaders
	if method == http.MethodPost {
		send, forms = s.api.PostWithHeaders, slices.Insert(forms, 0, nil)
	}
	for _, form := range forms {
		headers := map[string]string{}
		if form != nil {
			tagged, etag, err := read[struct {
				ETag string `json:"@odata.etag"`
			}](s, resource)
			if err != nil {
				return err
			}
			if etag = form(cmp.Or(etag, tagged.ETag)); etag != "" {
				headers["If-Match"] = etag
			}
		}
		var response *http.Response
		if response, err = send(path, body, headers); err == nil {
			return response.Body.Close()
		}
		if err = s.explain(method, path, err); statusOf(err) != http.StatusPreconditionFailed && statusOf(err) != http.StatusPreconditionRequired {
			break
		}
	}
	return err
}

func (s *redfishSession) power() (Power, error) {
	switch s.system.PowerState {
	case redfish.OnPowerState, redfish.PausedPowerState:
		return On, nil
	case redfish.OffPowerState:
		return Off, nil
	case redfish.PoweringOnPowerState, redfish.PoweringOffPowerState:
		return changing, nil
	}
	return "", fmt.Errorf("%w with a power state (it gives %q), as happens while a BMC starts", ErrUnreachable, tidy(string(s.system.PowerState)))
}

// resetTypes has the ways to reach each state, best first.
var resetTypes = map[Power][]redfish.ResetType{
	On:  {redfish.OnResetType, redfish.ForceOnResetType, redfish.PushPowerButtonResetType},
	Off: {redfish.ForceOffResetType},
}

func (s *redfishSession) press(want Power) error {
	reset := s.system.Actions.Reset
	for _, kind := range resetTypes[want] {
		if offered := len(reset.Types) == 0 || slices.Contains(reset.Types, kind); offered && reset.Target != "" {
			return s.write(http.MethodPost, reset.Target, s.path, struct{ ResetType redfish.ResetType }{kind})
		}
	}
	return fmt.Errorf("the reset type %s is %w by %s; try an ipmi:// address", resetTypes[want][0], ErrUnsupported, tidy(s.path))
}

func (s *redfishSession) setBoot(device Device) error {
	want := redfishDevices[device]
	if offered := s.system.Boot.Targets; len(offered) > 0 && !slices.Contains(offered, want) {
		return fmt.Errorf("booting from %s is %w; it offers %s", device, ErrUnsupported, tidy(fmt.Sprint(offered)))
	}
	body := struct{ Boot bootOverride }{bootOverride{Enabled: redfish.OnceBootSourceOverrideEnabled, Target: want}}
	err := s.write(http.MethodPatch, s.path, s.path, body)
	// Some take the override only in a resource for pending settings.
	if pending := s.system.Settings.SettingsObject.String(); pending != "" && statusOf(err) != 0 {
		return s.write(http.MethodPatch, pending, pending, body)
	}
	return err
}

func (s *redfishSession) bootsFrom(device Device) (bool, error) {
	isSet := func(boot bootOverride) bool {
		return boot.Target == redfishDevices[device] && boot.Enabled != redfish.DisabledBootSourceOverrideEnabled
	}
	pending := s.system.Settings.SettingsObject.String()
	if isSet(s.system.Boot) || pending == "" {
		return isSet(s.system.Boot), nil
	}
	settings, _, err := read[system](s, pending)
	return isSet(settings.Boot), err
}
