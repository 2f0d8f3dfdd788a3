package factory

// AgeCatalogue makes every cached list due for reading again.
func (f *Factory) AgeCatalogue() {
	for _, path := range f.lists.Keys() {
		kept, _ := f.lists.Get(path)
		kept.read = kept.read.Add(-2 * catalogueLife)
		f.lists.Add(path, kept)
	}
}
