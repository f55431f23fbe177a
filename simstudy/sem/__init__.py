"""lavaan syntax, parameter tables, RAM matrices and the likelihood."""
