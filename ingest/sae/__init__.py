"""Pretrained sparse autoencoders and transcoders: their files, their features and their fit."""
