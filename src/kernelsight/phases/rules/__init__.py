"""The tables behind labels. They hold data only; `kernelsight.phases.matching` explains their terms."""
