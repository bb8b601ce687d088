"""Operations: calls whose effects are recorded, so that none is silently repeated. Start with `machine`."""
