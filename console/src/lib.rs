//! What both command lines share: arguments, output and logs.
