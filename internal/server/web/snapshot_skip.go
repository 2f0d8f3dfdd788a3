package web

func skipSnapshotPage(v *visit, c *cluster) (screen, error) {
	held, err := v.API.HeldUpgrade(v.ctx, c.ID)
	if err != nil {
		return screen{}, err
	}
	return v.ask(question{
		title: "Upgrade " + c.ID + " to " + held.Upgrade + " without a snapshot?", button: "Upgrade without it", back: c.link(), danger: true, typed: c.ID,
		text: "Without a snapshot, etcd cannot be taken back to how it was before the upgrade.",
		do: func() (string, error) {
			return "The upgrade begins without a snapshot.", v.API.SkipUpgradeSnapshot(v.ctx, c.ID, held.Upgrade)
		},
	})
}
