# The ridge penalty, which shrinks but sets nothing to zero.
use: ridge
