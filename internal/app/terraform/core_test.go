package terraform

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/testkit/servertest"
)

// core plays Terraform itself: it calls the provider over its protocol, in this process.
type core struct {
	t        *testing.T
	roost    *servertest.Server
	provider tfprotov6.ProviderServer
	schemas  map[string]*tfprotov6.Schema
}

func newCore(t *testing.T, roost *servertest.Server, takeOver bool) *core {
	c := &core{t: t, roost: roost, provider: providerserver.NewProtocol6(New())()}
	schemas, err := c.provider.GetProviderSchema(t.Context(), &tfprotov6.GetProviderSchemaRequest{})
	require.NoError(t, err)
	c.schemas = schemas.ResourceSchemas
	settings := fmt.Sprintf("{endpoint: %q, service_account_key: %q, ca_file: %q, take_over: %t}",
		roost.URL, roost.Env["OMNI_SERVICE_ACCOUNT_KEY"], roost.Env["ROOST_CA_FILE"], takeOver)
	configured, err := c.provider.ConfigureProvider(t.Context(), &tfprotov6.ConfigureProviderRequest{Config: c.encode(c.parse(schemas.Provider, settings))})
	require.NoError(t, err)
	require.Empty(t, configured.Diagnostics)
	return c
}

// parse reads attributes that are written as YAML. Those left out are null.
func (c *core) parse(schema *tfprotov6.Schema, text string) tftypes.Value {
	var attributes any
	require.NoError(c.t, yaml.Unmarshal([]byte(text), &attributes))
	encoded, err := json.Marshal(attributes)
	require.NoError(c.t, err)
	parsed, err := tfprotov6.RawState{JSON: encoded}.Unmarshal(schema.ValueType())
	require.NoError(c.t, err)
	return parsed
}

func (c *core) encode(value tftypes.Value) *tfprotov6.DynamicValue {
	encoded, err := tfprotov6.NewDynamicValue(value.Type(), value)
	require.NoError(c.t, err)
	return &encoded
}

// instance is one resource of a configuration, with its state.
type instance struct {
	*core
	name    string
	state   tftypes.Value
	private []byte
	// warnings has those of the latest plan and its apply.
	warnings string
}

func (c *core) resource(name string) *instance {
	i := &instance{core: c, name: typePrefix + name}
	i.state = c.parse(c.schemas[i.name], "null")
	return i
}

func (i *instance) decode(encoded *tfprotov6.DynamicValue) tftypes.Value {
	decoded, err := encoded.Unmarshal(i.state.Type())
	require.NoError(i.t, err)
	return decoded
}

// errorIn returns the first error among diagnostics, and keeps the warnings before it.
func (i *instance) errorIn(diagnostics []*tfprotov6.Diagnostic) error {
	for _, d := range diagnostics {
		if d.Severity == tfprotov6.DiagnosticSeverityError {
			return fmt.Errorf("%s: %s", d.Summary, d.Detail)
		}
		i.warnings += d.Summary + ": " + d.Detail + "\n"
	}
	return nil
}

func (i *instance) attributes(object tftypes.Value) (all map[string]tftypes.Value) {
	require.NoError(i.t, object.Copy().As(&all))
	return all
}

// text returns a text attribute of the state.
func (i *instance) text(name string) (text string) {
	require.NoError(i.t, i.attributes(i.state)[name].As(&text))
	return text
}

// plan proposes a configuration, which is "null" for a removal.
func (i *instance) plan(text string) (*tfprotov6.PlanResourceChangeResponse, error) {
	config := i.parse(i.schemas[i.name], text)
	i.warnings = ""
	if !config.IsNull() {
		validated, err := i.provider.ValidateResourceConfig(i.t.Context(), &tfprotov6.ValidateResourceConfigRequest{TypeName: i.name, Config: i.encode(config)})
		require.NoError(i.t, err)
		if err := i.errorIn(validated.Diagnostics); err != nil {
			return nil, err
		}
	}
	planned, err := i.provider.PlanResourceChange(i.t.Context(), &tfprotov6.PlanResourceChangeRequest{
		TypeName: i.name, Config: i.encode(config), PriorState: i.encode(i.state), PriorPrivate: i.private, ProposedNewState: i.encode(i.propose(config)),
	})
	require.NoError(i.t, err)
	return planned, i.errorIn(planned.Diagnostics)
}

// propose keeps from the state the computed attributes that a configuration leaves out.
func (i *instance) propose(config tftypes.Value) tftypes.Value {
	if config.IsNull() || i.state.IsNull() {
		return config
	}
	proposed, prior := i.attributes(config), i.attributes(i.state)
	for _, attribute := range i.schemas[i.name].Block.Attributes {
		if attribute.Computed && proposed[attribute.Name].IsNull() {
			proposed[attribute.Name] = prior[attribute.Name]
		}
	}
	return tftypes.NewValue(config.Type(), proposed)
}

// apply creates, updates or removes the resource.
func (i *instance) apply(text string) error {
	planned, err := i.plan(text)
	if err != nil {
		return err
	}
	if !i.state.IsNull() {
		require.Empty(i.t, planned.RequiresReplace, text)
	}
	applied, err := i.provider.ApplyResourceChange(i.t.Context(), &tfprotov6.ApplyResourceChangeRequest{
		TypeName: i.name, Config: i.encode(i.parse(i.schemas[i.name], text)),
		PriorState: i.encode(i.state), PlannedState: planned.PlannedState, PlannedPrivate: planned.PlannedPrivate,
	})
	require.NoError(i.t, err)
	i.state, i.private = i.decode(applied.NewState), applied.Private
	require.True(i.t, i.state.IsFullyKnown(), "%s", i.state)
	return i.errorIn(applied.Diagnostics)
}

func (i *instance) refresh() {
	read, err := i.provider.ReadResource(i.t.Context(), &tfprotov6.ReadResourceRequest{TypeName: i.name, CurrentState: i.encode(i.state), Private: i.private})
	require.NoError(i.t, err)
	require.NoError(i.t, i.errorIn(read.Diagnostics))
	i.state, i.private = i.decode(read.NewState), read.Private
}

func (i *instance) importID(id string) error {
	imported, err := i.provider.ImportResourceState(i.t.Context(), &tfprotov6.ImportResourceStateRequest{TypeName: i.name, ID: id})
	require.NoError(i.t, err)
	if err := i.errorIn(imported.Diagnostics); err != nil {
		return err
	}
	i.state, i.private = i.decode(imported.ImportedResources[0].State), imported.ImportedResources[0].Private
	i.refresh()
	return nil
}

// drift refreshes the state, and names the attributes that a configuration would change.
func (i *instance) drift(text string) (names []string) {
	i.refresh()
	planned, err := i.plan(text)
	require.NoError(i.t, err)
	before, after := i.attributes(i.state), i.attributes(i.decode(planned.PlannedState))
	for _, attribute := range i.schemas[i.name].Block.Attributes {
		if !before[attribute.Name].Equal(after[attribute.Name]) {
			names = append(names, attribute.Name)
		}
	}
	return names
}

// create returns a new resource.
func (c *core) create(name, text string) *instance {
	i := c.resource(name)
	require.NoError(c.t, i.apply(text), strings.TrimSpace(text))
	return i
}
