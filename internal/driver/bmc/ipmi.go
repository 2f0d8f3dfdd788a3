package bmc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	ipmi "github.com/bougou/go-ipmi/pkg/client"
	"github.com/bougou/go-ipmi/pkg/command/chassis"
	"github.com/bougou/go-ipmi/pkg/types"
	"github.com/google/uuid"

	"github.com/roostmetal/roost/internal/model/bmcconfig"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	ipmiTimeout = 2 * time.Second
	ipmiRetries = 2
)

// cipherSuites are the two that both sign and encrypt. The one that nearly every BMC has is first,
// since old ones meet the other with silence.
var cipherSuites = []types.CipherSuiteID{types.CipherSuiteID3, types.CipherSuiteID17}

var ipmiDevices = map[Device]types.BootDeviceSelector{
	Network: types.BootDeviceSelectorForcePXE, CD: types.BootDeviceSelectorForceCDROM,
}

var ipmiButtons = map[Power]chassis.ChassisControl{On: chassis.ChassisControlPowerUp, Off: chassis.ChassisControlPowerDown}

type ipmiSession struct {
	ctx    context.Context
	target bmcconfig.Target
	client *ipmi.Client
}

// openIPMI offers one cipher suite at a time: given several, go-ipmi tries a wrong password with each.
func openIPMI(ctx context.Context, t bmcconfig.Target) (session, error) {
	host, portText, _ := net.SplitHostPort(t.At.Host)
	port, _ := strconv.Atoi(portText)
	privilege := types.PrivilegeLevelAdministrator
	if t.At.Operator {
		privilege = types.PrivilegeLevelOperator
	}
	for _, suite := range cipherSuites {
		client, err := ipmi.NewClient(host, port, t.Username, t.Password)
		if err != nil {
			return nil, errors.New("the user name does not suit IPMI")
		}
		screen := &screen{ctx: ctx, target: t, suite: suite}
		client.WithCipherSuiteID(suite).WithMaxPrivilegeLevel(privilege).WithTimeout(ipmiTimeout).WithRetry(ipmiRetries).WithUDPProxy(screen)
		if err = client.Connect(ctx); err == nil {
			return &ipmiSession{ctx, t, client}, nil
		}
		screen.hangUp()
		switch step, refusal := screen.progress(); {
		case refusal == types.RmcpStatusCodeInvalidRole, refusal == types.RmcpStatusCodeUnauthorizedRoleOfPriLevel:
			// Some BMCs count this as a failed login.
			return nil, fmt.Errorf("%w (%w)", ErrCredentials, lacksPrivilege(privilege))
		case step == openingSession && refusal == types.RmcpStatusCodeNoResToCreateSess:
			return nil, fmt.Errorf("%w: all of its sessions are in use", ErrUnreachable)
		case step == openingSession: // it may take the next suite
		// go-ipmi offers nothing but text here: Connect formats this error with %v, so errors.Is cannot find it.
		case strings.Contains(err.Error(), ipmi.ErrRAKPAuthentication.Error()):
			return nil, ErrCredentials
		case refusal != types.RmcpStatusCodeNoErrors:
			return nil, fmt.Errorf("%w (%v)", ErrCredentials, refusal)
		case step == authenticating && isIPMIRefusal(err): // of the first command, which sets the privilege level
			return nil, lacksPrivilege(privilege)
		default:
			return nil, fmt.Errorf("%w over IPMI; check the address, that IPMI over LAN is enabled, and that UDP gets through", ErrUnreachable)
		}
	}
	return nil, fmt.Errorf("%w to IPMI 2.0 with cipher suite 3 or 17; enable one of them, or use Redfish", ErrUnreachable)
}

func lacksPrivilege(privilege types.PrivilegeLevel) error {
	return fmt.Errorf("the account lacks the privilege level %v; raise it, or end an operator's address with ?privilegelevel=OPERATOR", privilege)
}

func isIPMIRefusal(err error) bool {
	_, refused := errors.AsType[*types.ResponseError](err)
	return refused
}

func explainIPMI(command string, err error) error {
	if answer, ok := errors.AsType[*types.ResponseError](err); ok {
		return fmt.Errorf("it refuses to %s: %s", command, tidy(answer.Error()))
	} else if err != nil {
		return fmt.Errorf("%w when told to %s", ErrUnreachable, command)
	}
	return nil
}

// close logs out even if the caller has given up, since a BMC has only a few sessions.
func (s *ipmiSession) close() {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), ipmiTimeout)
	defer cancel()
	_ = s.client.Close(ctx) // failing that, the session expires
}

func (s *ipmiSession) power() (Power, error) {
	status, err := s.client.GetChassisStatus(s.ctx)
	if err != nil {
		return "", explainIPMI("report the power", err)
	}
	if status.PowerIsOn {
		return On, nil
	}
	return Off, nil
}

func (s *ipmiSession) press(want Power) error {
	_, err := s.client.ChassisControl(s.ctx, ipmiButtons[want])
	return explainIPMI("switch the power", err)
}

func (s *ipmiSession) setBoot(device Device) error {
	// Otherwise the choice lapses after a minute. Not every BMC has the setting.
	_ = s.client.SetSystemBootOptionsParamFor(s.ctx, &types.BootOptionParam_BMCBootFlagValidBitClear{DontClearOnCommandReceivedTimeout: true})
	mode := types.BIOSBootTypeEFI
	if s.target.LegacyBoot {
		mode = types.BIOSBootTypeLegacy
	}
	return explainIPMI("set the boot device", s.client.SetBootDevice(s.ctx, ipmiDevices[device], mode, false))
}

func (s *ipmiSession) bootsFrom(device Device) (bool, error) {
	var flags types.BootOptionParam_BootFlags
	err := s.client.GetSystemBootOptionsParamFor(s.ctx, &flags)
	return flags.BootDeviceSelector == ipmiDevices[device], explainIPMI("report the boot device", err)
}

// identity makes do with what the BMC has: both commands are optional.
func (s *ipmiSession) identity() (*roost.HostInventory, error) {
	identity := &roost.HostInventory{}
	if answer, err := s.client.GetSystemGUID(s.ctx); err == nil {
		identity.Uuid = swapFields(uuid.UUID(answer.GUID)).String() // most use the byte order of SMBIOS
	} else if !isIPMIRefusal(err) {
		return identity, explainIPMI("report its GUID", err)
	}
	if fru, err := s.client.GetFRU(s.ctx, 0, ""); err == nil && fru.ProductInfoArea != nil {
		identity.Serial = tidy(types.FRUFieldString(fru.ProductInfoArea.SerialNumberTypeLength, fru.ProductInfoArea.SerialNumber))
	}
	return identity, nil
}

// swapFields changes between the usual byte order and that of SMBIOS.
func swapFields(id uuid.UUID) uuid.UUID {
	slices.Reverse(id[0:4])
	slices.Reverse(id[4:6])
	slices.Reverse(id[6:8])
	return id
}
