"""From users' files and data frames to the Sample that methods fit."""
