package fleet

import "strings"

// RemedyKind is a kind of thing that a person can have Roost do to end a wait.
type RemedyKind string

// The kinds of remedy. What each is done to is the first argument of its command.
var (
	RemedyRetry           = remedy("retry", "roost cluster retry %s")
	RemedyUnlockCluster   = remedy("unlock-cluster", "roost cluster unlock %s")
	RemedyResumeCluster   = remedy("resume-cluster", "roost cluster resume %s")
	RemedyDeleteCluster   = remedy("delete-cluster", "roost cluster delete %s")
	RemedyDecideDeletions = remedy("decide-deletions", "roost cluster deletions %s")
	RemedySkipSnapshot    = remedy("skip-snapshot", "roost cluster snapshot skip %s")
	RemedyRecover         = remedy("recover", "roost cluster recover %s")
	RemedyAbortRecovery   = remedy("abort-recovery", "roost cluster recover %s --abort")
	RemedyAbortImport     = remedy("abort-import", "roost cluster import abort %s")
	RemedyEject           = remedy("eject", "roost cluster eject %s --output DIR")
	RemedyUnlockMachine   = remedy("unlock-machine", "roost cluster machine unlock %s")
	RemedyForceRemove     = remedy("force-remove", "roost cluster machine delete %s --force")
	RemedyReinstall       = remedy("reinstall", "roost machine reinstall %s")
	RemedyGiveUpEtcd      = remedy("give-up-etcd", "roost machine reinstall %s")
	RemedyApprove         = remedy("approve", "roost machine approve %s")
	RemedyResetToken      = remedy("reset-token", "roost configure machine %s --reset-node-unique-token")
	RemedyPowerOn         = remedy("power-on", "roost machine power-on %s")
	RemedyPowerOff        = remedy("power-off", "roost metal power off %s")
	RemedyResumeHost      = remedy("resume-host", "roost metal resume %s")
	RemedyOverwrite       = remedy("overwrite", "roost metal overwrite %s")
	// RemedyJoin is done to nothing.
	RemedyJoin = remedy("join", "roost jointoken kernel-args")
)

var remedyCommands = map[RemedyKind]string{}

// remedy declares a kind with its command, in which %s stands for the target.
func remedy(kind RemedyKind, command string) RemedyKind {
	remedyCommands[kind] = command
	return kind
}

// RemedyAction is a remedy as data. The CLI shows it as a command, and the web as a button.
type RemedyAction struct {
	Kind RemedyKind
	// Target is the cluster, machine or host that it is done to.
	Target string
	// Arguments end the command, where it has to name more than the target.
	Arguments string
}

// On returns the action of this kind on a target.
func (k RemedyKind) On(target string, arguments ...string) RemedyAction {
	return RemedyAction{Kind: k, Target: target, Arguments: strings.Join(arguments, " ")}
}

// Command returns the command line that carries the action out.
func (a RemedyAction) Command() string {
	return strings.TrimSpace(strings.Replace(remedyCommands[a.Kind], "%s", a.Target, 1) + " " + a.Arguments)
}

// Quoted returns the command as a sentence names it.
func (a RemedyAction) Quoted() string { return "`" + a.Command() + "`" }
